#include "codec/base/user.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "codec/base/io.h"

enum { MAX_RULES = 1024 };

/* As the kernel gives it. A mode is a list of three rules. */
struct access_list {
    struct posix_acl_xattr_header header;
    struct posix_acl_xattr_entry rules[MAX_RULES];
};

static bool is_in_group(const struct user *user, gid_t group)
{
    for (size_t i = 0; i < user->group_count; i++)
        if (user->groups[i] == group)
            return true;
    return false;
}

/* Gives the number of rules, which is 0 if there is no telling. */
static size_t read_rules(const char *path, mode_t mode, struct access_list *list)
{
    ssize_t size = getxattr(path, "system.posix_acl_access", list, sizeof *list);
    if (size >= (ssize_t)sizeof list->header)
        return ((size_t)size - sizeof list->header) / sizeof *list->rules;
    list->rules[0] = (struct posix_acl_xattr_entry){ACL_GROUP_OBJ, mode >> 3 & 7, 0};
    list->rules[1] = (struct posix_acl_xattr_entry){ACL_OTHER, mode & 7, 0};
    return size < 0 && (errno == ENODATA || errno == EOPNOTSUPP) ? 2 : 0;
}

/* The rules come in the order in which they apply. The group's bits of the mode are their mask. */
static bool is_allowed(const struct user *user, const char *path, unsigned wanted)
{
    struct access_list list;
    struct stat file;
    bool in_a_group = false;
    bool a_group_is_refused = false;
    if (stat(path, &file) != 0)
        return false;
    if (file.st_uid == user->uid)
        return file.st_mode >> 6 & wanted;
    for (size_t i = 0, count = read_rules(path, file.st_mode, &list); i < count; i++) {
        struct posix_acl_xattr_entry rule = list.rules[i];
        bool granted = rule.e_perm & file.st_mode >> 3 & wanted;
        if (rule.e_tag == ACL_USER && rule.e_id == user->uid)
            return granted;
        if (rule.e_tag == ACL_OTHER)
            return rule.e_perm & wanted && !in_a_group &&
                   !(user->has_unknown_groups && a_group_is_refused);
        if (rule.e_tag != ACL_GROUP && rule.e_tag != ACL_GROUP_OBJ)
            continue;
        bool is_member = is_in_group(user, rule.e_tag == ACL_GROUP ? rule.e_id : file.st_gid);
        if (is_member && granted)
            return true;
        in_a_group |= is_member;
        a_group_is_refused |= !granted;
    }
    return false;
}

static int check(const struct user *user, int fd, unsigned wanted, struct error *err)
{
    char path[PATH_MAX];
    bool allowed =
        is_allowed(user, path_of_fd(fd).text, wanted) && real_path_of_fd(fd, path) && *path == '/';
    for (char *slash; allowed && (slash = strrchr(path, '/'));) {
        *slash = '\0';
        allowed = is_allowed(user, *path ? path : "/", ACL_EXECUTE);
    }
    return allowed ? 0 : fail(err, EPERM, "permission denied");
}

int user_check_read(const struct user *user, int fd, struct error *err)
{
    return check(user, fd, ACL_READ, err);
}

int user_check_search(const struct user *user, int fd, struct error *err)
{
    return check(user, fd, ACL_EXECUTE, err);
}
