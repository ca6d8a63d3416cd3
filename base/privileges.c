#include "base/privileges.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ROOT 0
#define UNCHANGED ((uid_t)-1)

static const struct passwd *find_user(const char *name)
{
    const struct passwd *user = getpwnam(name);
    char *end;
    unsigned long number = strtoul(name, &end, 10);
    return user || end == name || *end || number >= UNCHANGED ? user : getpwuid(number);
}

struct error *privileges_choose_user(const char *name)
{
    const struct passwd *user = find_user(name);
    if (!user) {
        return error_new(ERROR_FAILED, "this host has no user '%s'", name);
    }
    uid_t uid = user->pw_uid;
    gid_t gid = user->pw_gid;
    if (uid == geteuid()) {
        return NULL;
    }
    if (geteuid() != ROOT) {
        return error_new(ERROR_FAILED, "only root can become '%s'", name);
    }
    if (initgroups(user->pw_name, gid) || setresgid(gid, UNCHANGED, UNCHANGED) ||
        setresuid(uid, UNCHANGED, UNCHANGED)) {
        return error_from_errno(errno, "cannot become '%s'", name);
    }
    return NULL;
}

/* The kernel cancels PR_SET_PDEATHSIG at a change of user, so that is asked for again. */
static struct error *change_user(uid_t uid, gid_t gid)
{
    int death_signal = 0;
    prctl(PR_GET_PDEATHSIG, &death_signal, 0L, 0L, 0L);
    if (setresgid(gid, gid, gid) || setresuid(uid, uid, uid)) {
        return error_from_errno(errno, "cannot become user %u", uid);
    }
    prctl(PR_SET_PDEATHSIG, (long)death_signal, 0L, 0L, 0L);
    return NULL;
}

static struct error *become(uid_t uid, gid_t gid)
{
    /* This ends at the last capability, or at once in a process that may not shrink the set. */
    for (long capability = 0; prctl(PR_CAPBSET_DROP, capability, 0L, 0L, 0L) == 0; capability++) {
    }
    bool changes = uid != getuid() || uid != geteuid() || gid != getgid() || gid != getegid();
    struct error *error = changes ? change_user(uid, gid) : NULL;
    if (error) {
        return error;
    }
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capset, &header, none) || prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L)) {
        return error_from_errno(errno, "cannot give up privileges");
    }
    return NULL;
}

struct error *privileges_drop(void)
{
    return become(getuid(), getgid());
}

struct error *privileges_drop_to_owner(const struct stat *file)
{
    if (geteuid() != ROOT) {
        return privileges_drop();
    }
    /* The root of a user namespace may be unable to become anyone else. */
    if (setgroups(0, NULL) == 0) {
        error_free(become(file->st_uid, file->st_gid));
    }
    return privileges_drop();
}
