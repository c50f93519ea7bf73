/* The layout is that of the kernel's Documentation/filesystems/erofs.rst. */
#include "fs/erofs/format.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "codec/base/io.h"

#define BLOCK EROFS_BLOCK
#define SLOT_SIZE (64 * MIB)
#define SLOT_DATA (48 * MIB) /* Where a slot's copied blocks start, after its chunks. */
#define MOST_COPIED (SLOT_SIZE - SLOT_DATA)
#define LARGE_CHUNK GIB
#define SMALL_REGION (128 * KIB)

struct superblock {
    uint32_t magic, checksum, compatible_features;
    uint8_t block_bits, extension_slots;
    uint16_t root_nid;
    uint64_t inode_count;
    uint8_t build_time[12];
    uint32_t block_count, inode_block, xattr_block;
    uint8_t uuid[16], label[16];
    uint32_t incompatible_features;
    uint16_t compression, device_count, device_slot;
    uint8_t unused[38];
};

struct device_slot {
    uint8_t tag[64];
    uint32_t block_count;
    uint8_t unused[60];
};

struct inode {
    uint16_t format, xattr_count, mode, unused;
    uint64_t size;
    union {
        uint32_t first_block;
        uint32_t chunk_format; /* CHUNKS_NAME_DEVICE, plus the log of the blocks in a chunk. */
    };
    uint32_t number, uid, gid;
    uint8_t time[12];
    uint32_t links;
    uint8_t reserved[16];
};

/* These follow the inode of a file. A flat inode could reach the device too, by an address past the
 * image, but the kernel then asks for each folio by itself. */
struct chunk {
    uint16_t unused, device;
    uint32_t block;
};

struct __attribute__((packed)) directory_entry {
    uint64_t nid;
    uint16_t name_offset;
    uint8_t type, unused;
};

enum { NAME_SIZE = 4, NAMES_PER_BLOCK = BLOCK / (sizeof(struct directory_entry) + NAME_SIZE) };

/* The first blocks of an image. */
struct skeleton {
    uint8_t boot_sectors[KIB];
    struct superblock super;
    struct device_slot device;
    _Alignas(BLOCK) struct inode root;
    _Alignas(BLOCK) struct directory_block {
        struct directory_entry entries[NAMES_PER_BLOCK];
        char names[NAMES_PER_BLOCK][NAME_SIZE];
    } directory[EROFS_SLOTS / NAMES_PER_BLOCK];
};

_Static_assert(sizeof(struct superblock) == 128 && sizeof(struct device_slot) == 128 &&
                   sizeof(struct inode) == 64 && sizeof(struct directory_block) == BLOCK,
               "these are on-disk sizes");
_Static_assert(EROFS_MAX_DEVICE / BLOCK < UINT32_MAX, "blocks can be numbered");

#define MAGIC 0xE0F5E1E2

enum { NID_UNIT = 32, TYPE_REGULAR = 1 };
enum { FORMAT_FLAT = 1, FORMAT_CHUNKS = 9 }; /* Each with a 64-byte inode. */
enum { CHUNKS_NAME_DEVICE = 0x20, IN_IMAGE = 0, IN_DEVICE = 1 };
enum { FEATURE_CHUNKED_FILE = 4, FEATURE_DEVICE_TABLE = 8 };

static uint64_t slot_offset(unsigned slot)
{
    return (slot + 1) * SLOT_SIZE;
}

struct short_text erofs_slot_name(unsigned slot)
{
    struct short_text name;
    snprintf(name.text, sizeof name.text, "%0*u", NAME_SIZE, slot);
    return name;
}

int erofs_write_skeleton(int image, uint64_t device_size, struct error *err)
{
    static const uint64_t inodes = offsetof(struct skeleton, root);
    struct skeleton out;
    if (device_size > EROFS_MAX_DEVICE)
        return fail(err, EFBIG, "the source is too large for EROFS's block numbers");
    memset(&out, 0, sizeof out);
    out.super = (struct superblock){
        .magic = MAGIC,
        .block_bits = (uint8_t)__builtin_ctzll(BLOCK),
        .inode_count = EROFS_SLOTS + 1,
        .block_count = (uint32_t)(slot_offset(EROFS_SLOTS) / BLOCK),
        .inode_block = (uint32_t)(inodes / BLOCK),
        .incompatible_features = FEATURE_CHUNKED_FILE | FEATURE_DEVICE_TABLE,
        .device_count = 1,
        .device_slot = offsetof(struct skeleton, device) / sizeof out.device,
    };
    out.device.block_count = (uint32_t)divide_up(device_size, BLOCK);
    out.root = (struct inode){.format = FORMAT_FLAT,
                              .mode = S_IFDIR | 0500,
                              .size = sizeof out.directory,
                              .first_block = offsetof(struct skeleton, directory) / BLOCK,
                              .links = 1};
    for (unsigned slot = 0; slot < EROFS_SLOTS; slot++) {
        struct directory_block *block = &out.directory[slot / NAMES_PER_BLOCK];
        char *name = block->names[slot % NAMES_PER_BLOCK];
        block->entries[slot % NAMES_PER_BLOCK] =
            (struct directory_entry){.nid = (slot_offset(slot) - inodes) / NID_UNIT,
                                     .name_offset = (uint16_t)(name - (char *)block),
                                     .type = TYPE_REGULAR};
        memcpy(name, erofs_slot_name(slot).text, NAME_SIZE);
    }
    return write_at(image, span_at(&out, sizeof out), 0, err);
}

/* Whether `size` bytes of the file lie in whole blocks of the device, and where. */
static bool find_blocks(const struct regions *pieces, uint64_t device_size, uint64_t size,
                        uint64_t offset, uint64_t *found)
{
    struct region piece = regions_piece(pieces, size, offset);
    *found = piece.offset;
    return piece.source && piece.size == size && piece.offset % BLOCK == 0 &&
           piece.offset + round_up(size, BLOCK) <= device_size;
}

/* A file that ends where the device does has its last chunk copied. The size of its chunks then
 * weighs that copy against the length of the map. */
static uint64_t balanced_chunk(uint64_t size)
{
    uint64_t chunk = BLOCK;
    while (chunk < MOST_COPIED / 2 && chunk / 32 < size / chunk)
        chunk *= 2;
    return chunk;
}

bool erofs_plan_file(struct regions *pieces, uint64_t device_size, struct erofs_file *out)
{
    uint64_t size = pieces->source.size;
    struct region header = regions_piece(pieces, size, 0);
    *out = (struct erofs_file){.size = size};
    if (find_blocks(pieces, device_size, size, 0, &out->offset))
        return true;
    bool only_the_end = header.source && header.size == size && header.offset % BLOCK == 0;
    out->pieces = pieces;
    out->chunk_size = only_the_end ? balanced_chunk(size) : BLOCK;
    if (divide_up(size, out->chunk_size) * sizeof(struct chunk) > SLOT_DATA - BLOCK)
        return false;
    if (only_the_end)
        return true;

    uint64_t seams = min_u64(max_u64(size / 32, BLOCK), MOST_COPIED / 2);
    uint64_t allowed = min_u64((header.source ? 0 : header.size) + seams, MOST_COPIED);
    uint64_t copied = 0;
    for (uint64_t at = 0, found; at < size && copied <= allowed; at += BLOCK)
        if (!find_blocks(pieces, device_size, min_u64(BLOCK, size - at), at, &found))
            copied += BLOCK;
    return copied <= allowed;
}

/* Appends the file's chunks to `map`, and to `data` those that are copied. */
static int map_pieces(unsigned slot, const struct erofs_file *file, uint64_t device_size,
                      struct bytes *map, struct bytes *data, struct error *err)
{
    struct regions *pieces = file->pieces;
    /* Small tensors get copied. Ask the disk for them all at once, not one after another. */
    LIST_EACH(const struct region, region, &pieces->list)
        if (region->source && region->size % BLOCK && region->size < SMALL_REGION)
            posix_fadvise(source_file(region->source), (off_t)region->offset, (off_t)region->size,
                          POSIX_FADV_WILLNEED);
    for (uint64_t at = 0, found; at < file->size; at += file->chunk_size) {
        uint64_t part = min_u64(file->chunk_size, file->size - at);
        struct chunk chunk = {.device = IN_IMAGE,
                              .block =
                                  (uint32_t)((slot_offset(slot) + SLOT_DATA + data->size) / BLOCK)};
        if (find_blocks(pieces, device_size, part, at, &found))
            chunk = (struct chunk){.device = IN_DEVICE, .block = (uint32_t)(found / BLOCK)};
        else
            TRY(source_append(&pieces->source, part, at, data, err));
        LIST_ADD(map, chunk);
    }
    return 0;
}

static void map_range(const struct erofs_file *file, struct bytes *map)
{
    for (uint64_t at = 0; at < file->size; at += LARGE_CHUNK) {
        struct chunk chunk = {.device = IN_DEVICE,
                              .block = (uint32_t)((file->offset + at) / BLOCK)};
        LIST_ADD(map, chunk);
    }
}

static int write_blocks(int image, struct bytes *bytes, uint64_t offset, struct error *err)
{
    bytes_fill(bytes, 0, round_up(bytes->size, BLOCK) - bytes->size);
    TRY(bytes_check(bytes, err));
    return write_at(image, bytes_span(bytes), offset, err);
}

int erofs_write_slot(int image, unsigned slot, const struct erofs_file *file, uint64_t device_size,
                     struct error *err)
{
    AUTO_BYTES struct bytes map = {0};
    AUTO_BYTES struct bytes data = {0};
    struct inode inode = {
        .format = FORMAT_CHUNKS,
        .mode = S_IFREG | 0400,
        .size = file->size,
        .chunk_format =
            CHUNKS_NAME_DEVICE +
            (unsigned)__builtin_ctzll((file->pieces ? file->chunk_size : LARGE_CHUNK) / BLOCK),
        .links = 1,
    };
    LIST_ADD(&map, inode);
    if (file->pieces)
        TRY(map_pieces(slot, file, device_size, &map, &data, err));
    else
        map_range(file, &map);
    TRY(write_blocks(image, &data, slot_offset(slot) + SLOT_DATA, err));
    return write_blocks(image, &map, slot_offset(slot), err);
}
