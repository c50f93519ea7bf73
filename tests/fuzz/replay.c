/* Runs a fuzz target on the files that are named, where there is no libFuzzer. */
#include <stdio.h>

#include "codec/base/io.h"
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        AUTO_BYTES struct bytes input = {0};
        struct error err;
        if (read_file(argv[i], GIB, &input, &err) != 0) {
            fprintf(stderr, "%s\n", err.text);
            return EXIT_FAILURE;
        }
        LLVMFuzzerTestOneInput(input.data, input.size);
    }
    printf("replayed %d\n", argc - 1);
    return EXIT_SUCCESS;
}
