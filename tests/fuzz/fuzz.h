#pragma once

#include "net/rdma/fabric.h"
#include "tests/support/exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A folder for this process, under $TMPDIR, that is removed when it exits. */
const char *fuzz_folder(void);
/* Strictly and permissively, as a stream or a container. */
void fuzz_volume(struct span bytes);

/* A connection whose peer has sent `input` and hung up, and reads whatever it is sent. */
struct scripted_peer {
    int fd;
    pthread_t reader;
};

int scripted_peer_begin(struct scripted_peer *peer, struct span input);
/* After our end has been closed. */
void scripted_peer_end(struct scripted_peer *peer);

/* The provider "fake", on which a window is all zeros if its key is 0, and otherwise unreadable. */
struct fabric *fake_fabric_new(void);
