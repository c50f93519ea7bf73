/* Writing to S3. */
#pragma once

#include "codec/writer/writer.h"
#include "net/wire/tls.h"

/* Writes the volume to an s3:// address, where it appears whole or not at all. An upload that fails
 * or is interrupted is aborted; if that fails too, the error says so. */
int volume_upload(struct volume *volume, const struct write_options *options, const char *location,
                  const struct credentials *credentials, uint64_t timeout_ms, struct error *err);
