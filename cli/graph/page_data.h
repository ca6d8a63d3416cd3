/* An answer in the form that page/model.js reads. Objects and findings are named by index. */
#pragma once

#include "analyzers/diffusion/answer.h"

/* Prints JSON that can stand inside a script element: it is ASCII, and has no '<'. */
void page_data_print(const struct answer *answer, const char *ending);
