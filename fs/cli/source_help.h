/* What the help of both programs says about sources. */
#pragma once

#define SOURCE_HELP                                                                                \
    "A SOURCE is one of these:\n"                                                                  \
    "  a file       Hurray, safetensors, GGUF, a PyTorch zip checkpoint (.pt, .pth,\n"             \
    "               .bin), .npy or .npz; plain, or compressed with zstd\n"                         \
    "  a set        the index of safetensors shards, or a part of a split GGUF\n"                  \
    "  a folder     a model, or a directory of sources\n"                                          \
    "  a pipe       a FIFO, or - for standard input\n"                                             \
    "  an address   hf://ORG/NAME[@REVISION][/PATH], s3://BUCKET/KEY,\n"                           \
    "               s3://BUCKET/PREFIX/, http://, https://, hurray://, hurrays://\n"               \
    "               or hurray+unix://\n"
