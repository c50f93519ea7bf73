/* bench-reader WORK THREADS FILE...
 *
 * Does some work on the files, each thread on its own part of each, and prints the seconds that it
 * took. Then, outside that time, it reads them once more and prints their CRC-32C.
 *   read    all of it, 1 MiB at a time
 *   mmap    every byte, through a shared mapping
 *   random  100,000 reads of 4 KiB
 *   touch   one page in every 64 MiB, through a mapping; the CRC is of those pages alone
 * A FILE of "-" stands for the names on standard input. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "codec/base/hash.h"
#include "codec/base/io.h"
#include "codec/base/parallel.h"

#define PAGE (4 * KIB)

struct job {
    const char *work;
    uint64_t threads, size;
    int fd;
    _Atomic uint64_t sum;
    uint32_t crc;
};

static int read_part(struct job *job, uint64_t start, uint64_t end, bool checking,
                     struct error *err)
{
    static _Thread_local uint8_t buffer[MIB];
    for (uint64_t size; start < end; start += size) {
        size = min_u64(MIB, end - start);
        TRY(read_at(job->fd, buffer, size, start, err));
        if (checking)
            job->crc = crc32c(job->crc, span_at(buffer, size));
    }
    return 0;
}

static int map_part(struct job *job, uint64_t start, uint64_t end, bool sparsely, struct error *err)
{
    uint64_t *words = mmap(NULL, job->size, PROT_READ, MAP_SHARED, job->fd, 0);
    uint64_t sum = 0;
    if (words == MAP_FAILED)
        return fail_errno(err, "mmap");
    for (uint64_t at = start; sparsely && at < end; at += 64 * MIB)
        job->crc = crc32c(job->crc, span_at(words + at / 8, PAGE));
    for (uint64_t i = start / 8; !sparsely && i < end / 8; i++)
        sum += words[i];
    job->sum += sum;
    return munmap(words, job->size);
}

static int do_part(void *context, size_t thread, struct error *err)
{
    struct job *job = context;
    uint64_t start = job->size / job->threads * thread;
    uint64_t end = start + job->size / job->threads;
    if (strcmp(job->work, "read") == 0)
        return read_part(job, start, end, false, err);
    if (strcmp(job->work, "random") != 0)
        return map_part(job, start, end, strcmp(job->work, "touch") == 0, err);
    for (uint64_t i = 0; i < 100000; i++) {
        uint64_t at = hash_number(thread, i) % (job->size / PAGE) * PAGE;
        TRY(read_part(job, at, at + PAGE, false, err));
    }
    return 0;
}

static int do_files(struct job *job, const struct bytes *names, bool checking, struct error *err)
{
    for (size_t at = 0; at < names->size; at += strlen((char *)names->data + at) + 1) {
        const char *name = (char *)names->data + at;
        AUTO(close) int fd = job->fd = open(name, O_RDONLY | O_CLOEXEC);
        struct stat status;
        if (fd < 0 || fstat(fd, &status) != 0)
            return fail_errno(err, "%s", name);
        job->size = (uint64_t)status.st_size;
        TRY(checking ? read_part(job, 0, job->size, true, err)
                     : parallel_for(job->threads, (unsigned)job->threads, do_part, job, err));
    }
    return 0;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int run(int argc, char **argv, struct error *err)
{
    AUTO_BYTES struct bytes names = {0};
    struct job job = {0};
    REQUIRE(argc > 3 && parse_number(span_of(argv[2]), 10, &job.threads) && job.threads, err,
            "usage");
    job.work = argv[1];
    for (int i = 3; i < argc; i++)
        if (strcmp(argv[i], "-") == 0)
            TRY(read_file("/dev/stdin", GIB, &names, err)); /* Each ends in a NUL. */
        else
            bytes_put(&names, span_at(argv[i], strlen(argv[i]) + 1));

    double start = now();
    TRY(do_files(&job, &names, false, err));
    double seconds = now() - start;
    if (strcmp(job.work, "touch") != 0)
        TRY(do_files(&job, &names, true, err));
    printf("%.6f %08x\n", seconds, job.crc);
    return 0;
}

int main(int argc, char **argv)
{
    struct error err;
    return run(argc, argv, &err) == 0 ? EXIT_SUCCESS : fprintf(stderr, "%s\n", err.text) > 0;
}
