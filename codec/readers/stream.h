/* Reads a stream: descriptor, buffers, descriptor, buffers, with nothing in between. */
#pragma once

#include "codec/volume/builder.h"

/* Adds every tensor that lies whole in the volume's source from `*offset` on, and moves that past
 * them. With `final` there will be no more bytes, so the stream must end there. */
int stream_read(struct builder *builder, uint64_t *offset, bool final, struct error *err);
