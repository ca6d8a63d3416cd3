/*
 * Block devices, read or written around their file systems. A disk and its partitions are one.
 *
 * A disk is two objects. What is written to the device goes into the first, which may change any
 * file that was there. Reads come from the second, which gets the first and all files. Were they
 * one, each file would seem to hold what any other does. The second of a loop device is its image.
 * Neither exists until it is needed, so a disk that is only mounted is in no report.
 */
#include "analyzers/linux/activity/files.h"
#include "analyzers/linux/task.h"
#include "base/alloc.h"

#include <linux/loop.h>
#include <linux/major.h>
#include <stdlib.h>

#define DISK_NAME_SIZE 32

struct disk {
    struct disk *earlier;
    struct object_facts facts;
    char *path;
    object_id input;
    object_id content;
    flow_id input_to_content;
    uint64_t written_at; /* by the activity's clock; 0 for never */
    object_id first_reader;
    struct actor first_actor;
    /* What it got before it had an object for its content. Deleted files leave their blocks. */
    object_id *remains;
    size_t remains_count;
    size_t remains_capacity;
    /* A loop device's. */
    gva_t image_file;
    gva_t image_inode;
};

static uint32_t number_of(const struct kernel *kernel, gva_t device)
{
    gva_t gendisk = kernel_get(kernel, device, FIELD_DEVICE_DISK);
    return kernel_get(kernel, kernel_get(kernel, gendisk, FIELD_DISK_WHOLE), FIELD_DEVICE_NUMBER);
}

/* Device mapper and RAID pass their blocks on to other disks, in ways that are not followed. */
static bool is_stacked(const struct kernel *kernel, gva_t device)
{
    gva_t gendisk = kernel_get(kernel, device, FIELD_DEVICE_DISK);
    return kernel_get(kernel, kernel_get(kernel, gendisk, FIELD_DISK_OPERATIONS),
                      FIELD_DISK_SUBMIT) != 0;
}

static struct disk *create(struct activity *activity, gva_t device)
{
    const struct kernel *kernel = activity->kernel;
    gva_t gendisk = kernel_get(kernel, device, FIELD_DEVICE_DISK);
    char name[DISK_NAME_SIZE];
    kernel_read_string(kernel, kernel_member(kernel, gendisk, FIELD_DISK_NAME), name, sizeof(name));
    uint32_t number = number_of(kernel, device);
    struct vfs_device parts = vfs_split_device(number);
    struct disk *disk = alloc_zeroed(sizeof(*disk));
    disk->earlier = activity->latest_disk;
    disk->facts = (struct object_facts){
        .kind = OBJECT_FILE, .device_major = parts.major, .device_minor = parts.minor};
    disk->path = alloc_format("/dev/%s", name);
    activity->latest_disk = disk;
    map_put_u64(&activity->disks, number, disk);
    return disk;
}

static struct disk *find_or_create(struct activity *activity, gva_t device)
{
    struct disk *disk = map_get_u64(&activity->disks, number_of(activity->kernel, device));
    return disk ? disk : create(activity, device);
}

static object_id create_object(struct activity *activity, const struct disk *disk,
                               enum direction direction)
{
    struct object_facts facts = disk->facts;
    facts.direction = direction;
    return stream_create(activity, &facts, disk->path);
}

static flow_id open_storage(struct activity *activity, enum event_type type, object_id source,
                            object_id destination)
{
    const char *via = activity->via;
    activity->via = "storage";
    flow_id flow = stream_open(activity, type, source, destination);
    activity->via = via;
    return flow;
}

static void store(struct activity *activity, object_id source, object_id destination)
{
    stream_complete(activity, open_storage(activity, EVENT_TRANSFER, source, destination), 0);
}

static void connect_input(struct activity *activity, struct disk *disk)
{
    if (!disk->input_to_content) {
        disk->input_to_content = open_storage(activity, EVENT_CONNECT, disk->input, disk->content);
    }
}

static object_id input_of(struct activity *activity, struct disk *disk)
{
    if (!disk->input) {
        disk->input = create_object(activity, disk, DIRECTION_IN);
        connect_input(activity, disk);
    }
    return disk->input;
}

static void add_remains(struct disk *disk, object_id object)
{
    disk->remains = alloc_grow(disk->remains, &disk->remains_capacity, disk->remains_count + 1,
                               sizeof(*disk->remains));
    disk->remains[disk->remains_count++] = object;
}

static void connect_file(struct activity *activity, struct file *file)
{
    file->to_disk = open_storage(activity, EVENT_CONNECT, file->object, file->disk->content);
}

static object_id content_of(struct activity *activity, struct disk *disk)
{
    if (disk->content) {
        return disk->content;
    }
    disk->content = create_object(activity, disk, DIRECTION_OUT);
    connect_input(activity, disk);
    void **files = map_values(&activity->cached_files);
    for (size_t i = 0; i < activity->cached_files.count; i++) {
        struct file *file = files[i];
        if (file->disk == disk) {
            connect_file(activity, file);
        }
    }
    free(files);
    for (size_t i = 0; i < disk->remains_count; i++) {
        store(activity, disk->remains[i], disk->content);
    }
    return disk->content;
}

/* What is written to an image changes the disk, as a write to the device does. */
static void notice_image_writes(struct activity *activity, struct disk *disk)
{
    const struct file *image = map_get_u64(&activity->cached_files, disk->image_inode);
    if (image && image->object == disk->content && image->written_at > disk->written_at) {
        disk->written_at = image->written_at;
        store(activity, image->object, input_of(activity, disk));
    }
}

static bool is_unknown_loop(const struct disk *disk)
{
    return disk->facts.device_major == LOOP_MAJOR && !disk->image_inode;
}

static gva_t device_of_file(const struct kernel *kernel, gva_t file)
{
    gva_t mapping = kernel_get(kernel, file, FIELD_FILE_MAPPING);
    gva_t inode = kernel_get(kernel, mapping, FIELD_MAPPING_INODE);
    /* One that was opened with O_PATH has the inode of its name. */
    return inode == kernel_get(kernel, file, FIELD_FILE_INODE)
               ? 0
               : kernel_container(kernel, inode, FIELD_DEVICE_INODE);
}

struct passage disks_passage(struct thread *thread, gva_t file, enum transfer_side side)
{
    struct activity *activity = thread->activity;
    gva_t device = device_of_file(activity->kernel, file);
    if (!device) {
        return (struct passage){0};
    }
    struct disk *disk = find_or_create(activity, device);
    bool is_indirect = is_stacked(activity->kernel, device) || is_unknown_loop(disk) ||
                       disk->facts.device_major == NBD_MAJOR || activity->has_stacked_volume;
    struct passage passage = {.gap = is_indirect ? "access to a stacked device" : NULL};
    if (side == SIDE_WRITE) {
        passage.object = input_of(activity, disk);
        disk->written_at = ++activity->clock;
    } else {
        passage.object = content_of(activity, disk);
        if (!disk->first_reader) {
            disk->first_reader = thread->process->object;
            disk->first_actor = task_actor(activity->kernel, thread->task);
        }
    }
    return passage;
}

void disks_add_file(struct activity *activity, struct file *file, gva_t super)
{
    gva_t device = kernel_get(activity->kernel, super, FIELD_SUPER_BLOCK_DEVICE);
    activity->has_stacked_volume |=
        device ? is_stacked(activity->kernel, device) : file->storage == STORAGE_DISK;
    struct disk *disk = device ? find_or_create(activity, device) : NULL;
    file->is_among_remains &= disk == file->disk;
    file->disk = disk;
    if (disk) {
        connect_file(activity, file);
    }
}

void disks_remove_file(struct activity *activity, struct file *file)
{
    stream_complete(activity, file->to_disk, 0);
    file->to_disk = 0;
    if (file->disk && !file->disk->content && !file->is_among_remains) {
        file->is_among_remains = true;
        add_remains(file->disk, file->object);
    }
}

void disks_hold(struct activity *activity, const struct file *file, object_id attribute)
{
    if (file->disk && file->disk->content) {
        /* It lasts as long as the disk, like the blocks that it stands for. */
        open_storage(activity, EVENT_CONNECT, attribute, file->disk->content);
    } else if (file->disk) {
        add_remains(file->disk, attribute);
    }
}

void disks_after_discovery(struct activity *activity, const struct file *file)
{
    const struct disk *disk = file->disk;
    if (!disk || !disk->first_reader) {
        return;
    }
    /* The gap is the reader's, and not that of whoever looks the file up. */
    gva_t task = activity->task;
    const char *via = activity->via;
    stream_act_as(activity, 0, "earlier read of its disk");
    stream_emit(activity, (struct guest_event){.type = EVENT_GAP,
                                               .occasion.actor = disk->first_actor,
                                               .object = disk->first_reader,
                                               .source = file->object});
    stream_act_as(activity, task, via);
}

void disks_refresh_file(struct activity *activity, struct file *file)
{
    struct disk *disk = file->disk;
    if (!disk) {
        return;
    }
    if (disk->image_inode) {
        notice_image_writes(activity, disk);
    }
    if (file->matches_disk_at < disk->written_at) {
        file->matches_disk_at = ++activity->clock;
        store(activity, disk->input, file->object);
    }
}

bool disks_stores_elsewhere(const struct file *file)
{
    return file->disk && is_unknown_loop(file->disk);
}

bool disks_is_loop_access(const struct thread *thread, gva_t file)
{
    const struct activity *activity = thread->activity;
    bool is_image = false;
    void **disks = map_values(&activity->disks);
    for (size_t i = 0; i < activity->disks.count; i++) {
        is_image |= ((const struct disk *)disks[i])->image_file == file;
    }
    free(disks);
    return is_image && kernel_get(activity->kernel, thread->task, FIELD_TASK_MM) == 0;
}

static gva_t image_of(const struct thread *thread)
{
    const uint64_t *arguments = thread->syscall.arguments;
    uint32_t descriptor = arguments[2];
    /* The descriptor is the first member of struct loop_config. */
    if ((uint32_t)arguments[1] == LOOP_CONFIGURE &&
        !kernel_read_user(thread->activity->kernel, arguments[2], &descriptor,
                          sizeof(descriptor))) {
        return 0;
    }
    return task_file(thread->activity->kernel, thread->task, descriptor);
}

void disks_after_loop_setup(struct thread *thread, uint64_t result)
{
    (void)result;
    struct activity *activity = thread->activity;
    const struct kernel *kernel = activity->kernel;
    gva_t loop = task_file(kernel, thread->task, thread->syscall.arguments[0]);
    gva_t device = loop ? device_of_file(kernel, loop) : 0;
    if (!device) {
        stream_gap(thread, thread->process->object, thread->operation);
        return;
    }
    struct disk *disk = create(activity, device);
    gva_t image_file = image_of(thread);
    struct file *image =
        image_file ? file_of_dentry(activity, kernel_get(kernel, image_file, FIELD_FILE_DENTRY))
                   : NULL;
    if (image && image->is_regular && image->storage != STORAGE_UNSTABLE &&
        !vfs_is_indirect(kernel, image->inode)) {
        disk->image_file = image_file;
        disk->image_inode = image->inode;
        disk->content = image->object;
        disks_refresh_file(activity, image);
        /* An image that nobody wrote may still be a secret. */
        image->written_at = image->written_at ? image->written_at : CLOCK_START;
        notice_image_writes(activity, disk);
    }
}

void disks_after_reboot(struct activity *activity)
{
    for (struct disk *disk = activity->latest_disk; disk; disk = disk->earlier) {
        disk->image_file = 0;
        disk->image_inode = 0;
    }
}

void disks_free(struct activity *activity)
{
    while (activity->latest_disk) {
        struct disk *disk = activity->latest_disk;
        activity->latest_disk = disk->earlier;
        free(disk->path);
        free(disk->remains);
        free(disk);
    }
    map_free(&activity->disks, NULL);
}
