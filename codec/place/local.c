#include "codec/place/local.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "codec/place/mounts.h"

struct local {
    struct place place;
    int fd;
    enum reach reach;
    dev_t device;
    ino_t inode;
};

DEFINE_AUTO(closedir)

static const char *or_top(const char *path)
{
    return *path ? path : ".";
}

/* Whether a link in REPOSITORY/snapshots/... leads to REPOSITORY/blobs/NAME. */
static bool is_blob_of(const char *folder, const char *target)
{
    struct span repository = span_at(target, (size_t)(path_basename(target) - target));
    if (!span_ends_with(repository, "/blobs/"))
        return false;
    repository.size -= strlen("blobs/");
    return strncmp(folder, target, repository.size) == 0 &&
           strncmp(folder + repository.size, "snapshots/", strlen("snapshots/")) == 0;
}

#define IN_A_MOUNT "a Hurray mount is not looked into"

/* It may be a mount of this very server. */
static bool is_in_inner_mount(const struct local *local, int folder, const char *name)
{
    dev_t device;
    ino_t inode;
    return local->reach == REACH_INSIDE && stat_without_waiting(folder, name, &device, &inode) &&
           device != local->device && is_hurray_mount(device);
}

/* What was actually reached is what gets checked, so no link or rename can slip past. */
static int check_reach(const struct local *local, const char *path, int fd, bool *strays,
                       struct error *err)
{
    char top[PATH_MAX];
    char folder[PATH_MAX];
    char target[PATH_MAX];
    if (local->reach == REACH_ANYWHERE)
        return 0;
    TRY(path_format(folder, err, "%.*s.", (int)(path_basename(path) - path), path));
    AUTO(close) int parent = openat(local->fd, folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0 || !real_path_of_fd(local->fd, top) || !real_path_of_fd(parent, folder) ||
        !real_path_of_fd(fd, target))
        return fail_errno(err, "cannot examine it");
    if (local->place.options.user)
        TRY(user_check_search(local->place.options.user, parent, err));
    if (is_in_inner_mount(local, fd, ""))
        return fail(err, ENOENT, IN_A_MOUNT);
    if (path_is_within(folder, top) && is_blob_of(folder, target))
        return 0;
    if (!path_is_within(target, top))
        return fail(err, ENOENT, "this link leads outside the directory");
    *strays = !path_is_within(target, folder) || strstr(target + strlen(folder), "/.");
    return 0;
}

static bool leads_back(const struct local *local, const char *folder, const struct stat *target)
{
    char above[PATH_MAX];
    struct error ignored;
    struct stat status;
    for (path_join(above, folder, "", &ignored);;) {
        char *slash = strrchr(above, '/');
        if (fstatat(local->fd, or_top(above), &status, 0) == 0 && status.st_dev == target->st_dev &&
            status.st_ino == target->st_ino)
            return true;
        if (!*above)
            return false;
        *(slash ? slash : above) = '\0';
    }
}

static struct place_entry examine(const struct local *local, const char *folder, int fd,
                                  const struct dirent *found, bool stamped)
{
    struct place_entry entry = {found->d_name, .is_folder = found->d_type == DT_DIR};
    struct stat status;
    if (found->d_type != DT_REG && is_in_inner_mount(local, fd, entry.name))
        return (struct place_entry){entry.name, .flaw = IN_A_MOUNT};
    if (found->d_type == DT_DIR || (found->d_type == DT_REG && !stamped))
        return entry;
    bool is_there = fstatat(fd, entry.name, &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (!is_there && found->d_type == DT_REG)
        return entry; /* Opening it will tell why. */
    bool is_link = !is_there || S_ISLNK(status.st_mode);
    if (is_link && fstatat(fd, entry.name, &status, 0) != 0)
        entry.flaw = "this link leads nowhere";
    else if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        entry.flaw = "this is neither a file nor a folder";
    else if (is_link && S_ISDIR(status.st_mode) && local->reach == REACH_INSIDE)
        entry.flaw = "a link to a folder is not followed";
    else if (is_link && S_ISDIR(status.st_mode) && leads_back(local, folder, &status))
        entry.flaw = "this link leads back to a folder above it";
    else
        entry.is_folder = S_ISDIR(status.st_mode);
    if (stamped && !entry.flaw && !entry.is_folder) {
        entry.stamp = stamp_of_file(&status);
        entry.size = (uint64_t)status.st_size;
    }
    return entry;
}

/* The name of the entry in this folder that is to be avoided, or "". */
static const char *avoided_in(const struct local *local, int fd)
{
    const char *avoided = local->place.options.avoided;
    char real[PATH_MAX];
    if (!avoided || !real_path_of_fd(fd, real) || !path_is_within(avoided, real))
        return "";
    avoided += strlen(real);
    return avoided + (*avoided == '/');
}

/* If not, what was found may have been moved out of reach or half deleted, and says nothing. */
static bool still_leads_to(const struct local *local, const char *path, int found)
{
    dev_t devices[2];
    ino_t inodes[2];
    return stat_without_waiting(local->fd, or_top(path), &devices[0], &inodes[0]) &&
           stat_without_waiting(found, "", &devices[1], &inodes[1]) && devices[0] == devices[1] &&
           inodes[0] == inodes[1];
}

static int list_found(struct place *place, const char *folder, int fd, struct place_listing *out,
                      struct error *err)
{
    const struct local *local = (struct local *)place;
    const struct user *user = place->options.user;
    AUTO(close) int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    struct stat status;
    if (copy < 0 || fstat(fd, &status) != 0 ||
        (place->options.origins && (out->origin = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0))
        return fail_errno(err, "cannot list the folder");
    TRY(check_reach(local, folder, fd, &(bool){false}, err));
    if (user && (user_check_read(user, fd, err) || user_check_search(user, fd, err)))
        return -1;
    AUTO(closedir) DIR *directory = fdopendir(copy);
    if (!directory)
        return fail_errno(err, "cannot list the folder");
    copy = -1;
    out->modified = status.st_mtime;

    const char *avoided = avoided_in(local, fd);
    for (const struct dirent *found; (errno = 0, found = readdir(directory));) {
        const char *name = found->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, avoided) != 0 &&
            place_wants(place, folder, name, out))
            TRY(place_listing_add(out, examine(local, folder, fd, found, out->stamped), err));
    }
    return errno ? fail_errno(err, "cannot list the folder") : 0;
}

static int local_list(struct place *place, const char *folder, struct place_listing *out,
                      struct error *err)
{
    const struct local *local = (struct local *)place;
    for (int attempt = 0; attempt < MAX_REREADS; attempt++) {
        AUTO(close) int fd = openat(local->fd, or_top(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0)
            return fail_errno(err, "cannot list the folder");
        int result = list_found(place, folder, fd, out, err);
        if (still_leads_to(local, folder, fd))
            return result;
        place_listing_clear(out);
    }
    return fail_restless(err);
}

static int check_found(const struct local *local, const char *path, int found, bool *strays,
                       struct error *err)
{
    const struct user *user = local->place.options.user;
    struct stat status;
    TRY(check_reach(local, path, found, strays, err));
    if (fstat(found, &status) != 0)
        return fail_errno(err, "cannot open");
    if (!S_ISREG(status.st_mode))
        return fail(err, S_ISDIR(status.st_mode) ? EISDIR : ENOENT, "this is not a regular file");
    return user ? user_check_read(user, found, err) : 0;
}

/* Nothing is opened for reading until it is known to be a file that we may have. */
static int local_open(struct place *place, const char *path, struct opened *out, struct error *err)
{
    const struct local *local = (struct local *)place;
    for (int attempt = 0, fd; attempt < MAX_REREADS; attempt++) {
        AUTO(close) int found = openat(local->fd, or_top(path), O_PATH | O_CLOEXEC);
        if (found < 0)
            return fail_errno(err, "cannot open");
        if (check_found(local, path, found, &out->strays, err) == 0) {
            TRY(open_local(path_of_fd(found).text, &fd, err));
            return opened_adopt(fd, FILE_ONE_OF_MANY, &place->options, out, err);
        }
        if (err->code == EISDIR || still_leads_to(local, path, found))
            return -1;
    }
    return fail_restless(err);
}

static void local_close(struct place *place)
{
    close(((struct local *)place)->fd);
    free(place);
}

static const struct place_ops local_ops = {local_list, local_open, local_close};

int local_place_open(const char *path, enum reach reach, const struct open_options *options,
                     struct place **out, struct error *err)
{
    AUTO(close) int fd = open(or_top(path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct local *local;
    if (fd < 0)
        return fail_errno(err, "cannot open");
    NEW(local, 1, err);
    *local = (struct local){{&local_ops, 1, .options = *options}, take_fd(&fd), .reach = reach};
    stat_without_waiting(local->fd, "", &local->device, &local->inode);
    *out = &local->place;
    return 0;
}

int local_place_renew(const char *path, enum reach reach, const struct open_options *options,
                      struct place **place, struct error *err)
{
    const struct local *known = (struct local *)*place;
    struct place *new;
    dev_t device;
    ino_t inode;
    if (known && stat_without_waiting(AT_FDCWD, or_top(path), &device, &inode) &&
        (device == known->device ? inode == known->inode : is_hurray_mount(device)))
        return 0;
    TRY(local_place_open(path, reach, options, &new, err));
    place_close(*place);
    *place = new;
    return 0;
}

int local_place_for(const struct place *place, const struct user *user, struct place **out,
                    struct error *err)
{
    const struct local *local = (const struct local *)place;
    struct open_options options = place->options;
    options.user = user;
    return local_place_open(path_of_fd(local->fd).text, local->reach, &options, out, err);
}
