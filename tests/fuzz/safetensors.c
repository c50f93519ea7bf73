#include "codec/foreign/safetensors.h"

#include "codec/writer/plan.h"
#include "tests/fuzz/fuzz.h"

struct input {
    struct plan *plan;
    struct source *file;
};

static int add_tensor(void *context, struct span name, const struct foreign_tensor *tensor,
                      struct error *err)
{
    struct input *input = context;
    return plan_add_foreign(input->plan, input->file, name, tensor, err);
}

static int add_metadata(void *context, struct span key, struct span value, struct error *err)
{
    return plan_add_kv(((struct input *)context)->plan, key, value, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(source_close) struct source *file = NULL;
    AUTO(plan_free) struct plan *plan = NULL;
    struct error err;
    uint32_t digest;
    if (memory_source(span_at(data, size), &file, &err) || plan_new(true, &plan, &err))
        abort();
    struct safetensors_visitor visitor = {add_tensor, add_metadata, &(struct input){plan, file}};
    if (safetensors_read(file, &visitor, &err) != 0)
        return 0;
    if (plan_group(plan, &err) != 0 || exercise_volume(plan->volume, &digest, &err) != 0)
        abort();
    return 0;
}
