/* The on-disk layout is that of the kernel's fs/erofs/erofs_fs.h. */
#include "fs/fuse/erofs.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "codec/base/io.h"

#define BLOCK (4 * KIB)
#define SLOT_SIZE (64 * MIB)
#define SLOT_DATA (48 * MIB)             /* Where a slot's copied bytes start, after its map. */
#define DEVICE_BLOCK ((uint64_t)1 << 25) /* The source is mapped here, past the last slot. */
#define SMALL_REGION (128 * KIB)
#define LONGEST_EXTENT (512 * KIB)

enum { INODE_SIZE = 64, NID_UNIT = 32, DIRENT_SIZE = 12, NAME_SIZE = 4, EXTENT_SIZE = 32 };
enum { INODE_BLOCK = 1, DIRECTORY_BLOCK = 2, NAMES_PER_BLOCK = BLOCK / (DIRENT_SIZE + NAME_SIZE) };
enum { FORMAT_FLAT = 1, FORMAT_EXTENTS = 3, FORMAT_BLOCK_MAP = 9 }; /* Each with a 64-byte inode. */
enum { FEATURE_ZERO_PADDING = 1, FEATURE_CHUNKED_FILE = 4, FEATURE_DEVICE_TABLE = 8 };
enum { ADVISE_32_BYTE_EXTENTS = 7, TYPE_REGULAR = 1 };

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

static void put_inode(uint8_t inode[INODE_SIZE], unsigned format, unsigned mode, uint64_t size,
                      uint64_t first_block)
{
    memset(inode, 0, INODE_SIZE);
    store_le(inode, format, 2);
    store_le(inode + 4, mode, 2);
    store_le(inode + 8, size, 8);
    store_le(inode + 16, first_block, 4);
    store_le(inode + 44, 1, 4); /* Links. */
}

static void put_superblock(uint8_t *block, uint64_t source_size)
{
    uint8_t *super = block + 1024;
    uint8_t *device = super + 128;
    store_le(super, 0xE0F5E1E2, 4);
    super[12] = (uint8_t)__builtin_ctzll(BLOCK);
    store_le(super + 16, EROFS_SLOTS + 1, 8);
    store_le(super + 36, slot_offset(EROFS_SLOTS) / BLOCK, 4);
    store_le(super + 40, INODE_BLOCK, 4);
    store_le(super + 80, FEATURE_ZERO_PADDING | FEATURE_CHUNKED_FILE | FEATURE_DEVICE_TABLE, 4);
    store_le(super + 86, 1, 2);
    store_le(super + 88, (uint64_t)(device - block) / 128, 2);
    store_le(device + 64, divide_up(source_size, BLOCK), 4);
    store_le(device + 68, DEVICE_BLOCK, 4);
}

int erofs_write_skeleton(int image, uint64_t source_size, struct error *err)
{
    enum { DIRECTORY_BLOCKS = EROFS_SLOTS / NAMES_PER_BLOCK };
    uint8_t blocks[DIRECTORY_BLOCK + DIRECTORY_BLOCKS][BLOCK] = {0};
    if (DEVICE_BLOCK + divide_up(source_size, BLOCK) >= UINT32_MAX)
        return fail(err, EFBIG, "the source is too large for EROFS's block numbers");
    put_superblock(blocks[0], source_size);
    put_inode(blocks[INODE_BLOCK], FORMAT_FLAT, S_IFDIR | 0500, DIRECTORY_BLOCKS * BLOCK,
              DIRECTORY_BLOCK);
    for (unsigned slot = 0; slot < EROFS_SLOTS; slot++) {
        uint8_t *block = blocks[DIRECTORY_BLOCK + slot / NAMES_PER_BLOCK];
        size_t position = slot % NAMES_PER_BLOCK;
        size_t name = (size_t)NAMES_PER_BLOCK * DIRENT_SIZE + position * NAME_SIZE;
        uint8_t *entry = block + position * DIRENT_SIZE;
        store_le(entry, (slot_offset(slot) - INODE_BLOCK * BLOCK) / NID_UNIT, 8);
        store_le(entry + 8, name, 2);
        entry[10] = TYPE_REGULAR;
        memcpy(block + name, erofs_slot_name(slot).text, NAME_SIZE);
    }
    return write_at(image, span_at(blocks, sizeof blocks), 0, err);
}

struct slot {
    uint64_t offset;
    struct regions *file;
    /* The kernel reads whole blocks, and fails in the source's last one if that is partial. */
    uint64_t source_end;
    struct bytes map;  /* The inode, and what follows it. */
    struct bytes data; /* Bytes that the image itself holds. */
};

static void slot_begin(struct slot *slot, unsigned format, uint64_t first_block)
{
    slot->map.size = slot->data.size = 0;
    uint8_t *inode = bytes_grow(&slot->map, INODE_SIZE);
    if (inode)
        put_inode(inode, format, S_IFREG | 0400, slot->file->source.size, first_block);
}

static int check_room(const struct slot *slot, uint64_t more_data, struct error *err)
{
    if (slot->map.size > SLOT_DATA - EXTENT_SIZE ||
        slot->data.size + more_data > SLOT_SIZE - SLOT_DATA - BLOCK)
        return fail(err, EFBIG, "the file has too many pieces for kernel extents");
    return 0;
}

/* Gives the address of the copy. */
static int copy_in(struct slot *slot, uint64_t size, uint64_t offset, uint64_t *address,
                   struct error *err)
{
    *address = slot->offset + SLOT_DATA + slot->data.size;
    TRY(check_room(slot, size, err));
    return source_append(&slot->file->source, size, offset, &slot->data, err);
}

/* The block of the source at which `size` bytes of the file lie in whole pages, or 0. */
static uint64_t source_block(const struct slot *slot, uint64_t size, uint64_t offset)
{
    struct region piece = regions_piece(slot->file, size, offset);
    bool whole_pages = piece.source && piece.size == size && piece.offset % BLOCK == 0 &&
                       piece.offset + size <= slot->source_end;
    return whole_pages ? DEVICE_BLOCK + piece.offset / BLOCK : 0;
}

/* A few pages may be copied into the image: a header, and the seams between tensors. */
static bool suits_block_map(const struct slot *slot)
{
    uint64_t size = slot->file->source.size;
    struct region header = regions_piece(slot->file, size, 0);
    uint64_t allowed =
        (header.source ? 0 : header.size) + min_u64(max_u64(size / 32, BLOCK), 8 * MIB);
    uint64_t copied = 0;
    if (size / BLOCK * 4 > SLOT_DATA - BLOCK)
        return false;
    for (uint64_t at = 0; at < size && copied <= allowed; at += BLOCK)
        copied += source_block(slot, min_u64(BLOCK, size - at), at) ? 0 : BLOCK;
    return copied <= allowed && copied < size;
}

static int map_blocks(struct slot *slot, struct error *err)
{
    uint64_t size = slot->file->source.size;
    /* Small tensors get copied. Ask the disk for them all at once, not one after another. */
    LIST_EACH(const struct region, region, &slot->file->list)
        if (region->source && region->size % BLOCK && region->size < SMALL_REGION)
            posix_fadvise(region->source->fd, (off_t)region->offset, (off_t)region->size,
                          POSIX_FADV_WILLNEED);
    slot_begin(slot, FORMAT_BLOCK_MAP, 0);
    for (uint64_t at = 0; at < size; at += BLOCK) {
        uint64_t address = source_block(slot, min_u64(BLOCK, size - at), at) * BLOCK;
        if (!address)
            TRY(copy_in(slot, min_u64(BLOCK, size - at), at, &address, err));
        bytes_number(&slot->map, address / BLOCK, 4);
    }
    return 0;
}

/* These are the extents of a compressed file, each of them stored plain. */
static int map_extents(struct slot *slot, struct error *err)
{
    uint64_t size = slot->file->source.size;
    uint64_t count = 0;
    slot_begin(slot, FORMAT_EXTENTS, divide_up(size, BLOCK));
    bytes_fill(&slot->map, 0, EXTENT_SIZE);
    for (uint64_t at = 0; at < size; count++) {
        struct region piece = regions_piece(slot->file, min_u64(LONGEST_EXTENT, size - at), at);
        uint64_t address = DEVICE_BLOCK * BLOCK + piece.offset;
        TRY(check_room(slot, 0, err));
        if (piece.source && piece.offset < slot->source_end)
            piece.size = min_u64(piece.size, slot->source_end - piece.offset);
        else
            TRY(copy_in(slot, piece.size, at, &address, err));
        bytes_number(&slot->map, piece.size, 4);
        bytes_number(&slot->map, address, 8);
        bytes_number(&slot->map, at, 8);
        bytes_fill(&slot->map, 0, EXTENT_SIZE - 20);
        at += piece.size;
    }
    TRY(bytes_check(&slot->map, err));
    store_le(slot->map.data + INODE_SIZE, count, 4);
    store_le(slot->map.data + INODE_SIZE + 4, ADVISE_32_BYTE_EXTENTS, 2);
    return 0;
}

static int fill_slot(struct slot *slot, unsigned forms, struct error *err)
{
    uint64_t first_block = source_block(slot, slot->file->source.size, 0);
    if (forms & EROFS_PAGES && first_block)
        slot_begin(slot, FORMAT_FLAT, first_block);
    else if (forms & EROFS_PAGES && suits_block_map(slot))
        return map_blocks(slot, err);
    else if (forms & EROFS_BYTES)
        return map_extents(slot, err);
    else
        return fail(err, EOPNOTSUPP,
                    "this kernel's EROFS cannot map ranges that start inside a page");
    return 0;
}

static int write_blocks(int image, struct bytes *bytes, uint64_t offset, struct error *err)
{
    bytes_fill(bytes, 0, round_up(bytes->size, BLOCK) - bytes->size);
    TRY(bytes_check(bytes, err));
    return write_at(image, bytes_span(bytes), offset, err);
}

int erofs_write_slot(int image, unsigned slot, struct regions *file, const struct source *source,
                     unsigned forms, struct error *err)
{
    struct slot s = {.offset = slot_offset(slot),
                     .file = file,
                     .source_end = source->size - source->size % BLOCK};
    bool failed = fill_slot(&s, forms, err) ||
                  write_blocks(image, &s.data, s.offset + SLOT_DATA, err) ||
                  write_blocks(image, &s.map, s.offset, err);
    bytes_free(&s.map);
    bytes_free(&s.data);
    return failed ? -1 : 0;
}
