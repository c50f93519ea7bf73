/* Where the Hub is and who we are to it, by the settings of huggingface_hub. */
#pragma once

#include "net/http/target.h"

/* Appends its URL, without a slash at the end, and gives its http_address(). */
int hub_endpoint(struct bytes *url, struct short_text *address, struct error *err);
/* Whether an http(s):// address is on the Hub, but is not the download of a file. */
bool is_hub_page(const char *location);
/* As target_open(). The target has the user's token, and explains the Hub's refusals. */
int hub_connect(const char *endpoint, const struct credentials *credentials, uint64_t timeout_ms,
                struct target **out, struct error *err);
