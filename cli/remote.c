#include "cli/remote.h"

#include "cli/confine.h"
#include "cli/output.h"
#include "stores/fetch.h"
#include "stores/fetch_cache.h"

#include <signal.h>
#include <sys/prctl.h>

#define MAX_CACHE_SIZE (64 * GIB)

static uint64_t cache_size = 64 * MIB;

static struct error *option_fetch_cache(const char *text, void *field)
{
    (void)field;
    struct error *error = option_size(text, &cache_size);
    if (!error && (cache_size < FETCH_CACHE_MIN_SIZE || cache_size > MAX_CACHE_SIZE)) {
        error = error_new(ERROR_USAGE, "'%s' is not between 1M and 64G", text);
    }
    return error;
}

const struct option_spec fetch_cache_option = {
    "fetch-cache", "SIZE", option_fetch_cache,
    .help = "if REC is the URLs of stores: memory for what is\nfetched from them (default: 64M)"};

struct error *remote_open(const char *urls, bool is_followed, struct source **source)
{
    char *const command[] = {"/proc/self/exe", "recount", REMOTE_HELPER_WORD, (char *)urls, NULL};
    struct source *fetcher;
    struct error *error = fetch_open(urls, command, is_followed, &fetcher);
    if (!error) {
        *source = fetch_cache_create(fetcher, cache_size);
    }
    return error;
}

static void confine_helper(void)
{
    confine_privileges();
    /* It may be waiting for a store when the reader ends. */
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L);
    confine(SANDBOX_FETCH);
}

static void notify(const char *message)
{
    output_note("%s", message);
}

void remote_serve(const char *urls)
{
    /* These reach the whole process group, and a reader may need more in order to stop well. */
    const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < ARRAY_SIZE(ignored); i++) {
        signal(ignored[i], SIG_IGN);
    }
    prctl(PR_SET_NAME, "recount-fetch", 0L, 0L, 0L);
    fetch_serve(urls, confine_helper, notify);
}
