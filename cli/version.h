/* The build defines RECOUNT_VERSION. */
#pragma once

#define PROGRAM_VERSION "recount " RECOUNT_VERSION
