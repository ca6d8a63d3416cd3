#include "cli/graph/graph.h"
#include "cli/graph/page_data.h"

#include <assert.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

/* From page.S. */
extern const char page_markup[];
extern const char page_style[];
extern const char page_script[];

#define BASE64 sodium_base64_VARIANT_ORIGINAL

static void print_hash_source(const char *directive, const char *text)
{
    uint8_t hash[crypto_hash_sha256_BYTES];
    char encoded[sodium_base64_ENCODED_LEN(sizeof(hash), BASE64)];
    crypto_hash_sha256(hash, (const uint8_t *)text, strlen(text));
    sodium_bin2base64(encoded, sizeof(encoded), hash, sizeof(hash), BASE64);
    printf("; %s 'sha256-%s'", directive, encoded);
}

/* The browser loads nothing, runs only our script, and lets no string become markup. */
static void print_policy(void)
{
    fputs("default-src 'none'; base-uri 'none'; form-action 'none'; "
          "require-trusted-types-for 'script'; trusted-types 'none'",
          stdout);
    print_hash_source("style-src", page_style);
    print_hash_source("script-src", page_script);
}

/* Prints the markup up to the slot, and returns what follows it. */
static const char *print_until(const char *markup, const char *slot)
{
    const char *found = strstr(markup, slot);
    assert(found);
    fwrite(markup, 1, found - markup, stdout);
    return found + strlen(slot);
}

void graph_print_html(const struct answer *answer, const char *ending)
{
    const char *rest = print_until(page_markup, "@POLICY@");
    print_policy();
    rest = print_until(rest, "@STYLE@");
    fputs(page_style, stdout);
    rest = print_until(rest, "@ANSWER@");
    page_data_print(answer, ending);
    rest = print_until(rest, "@SCRIPT@");
    fputs(page_script, stdout);
    fputs(rest, stdout);
}
