#include "recorder/disk_image.h"

#include "base/alloc.h"
#include "base/file.h"
#include "recorder/disk_check.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct disk_image {
    char *name; /* "disk PATH" */
    int fd;
    struct overlay *overlay; /* NULL when written in place */
    struct disk_source current;
    struct disk_digest *digest; /* `own_digest`, or a borrowed one */
    struct disk_digest own_digest;
};

static struct error *read_file(void *context, uint64_t offset, void *data, size_t size)
{
    const struct disk_image *image = context;
    return file_read(image->fd, image->name, offset, data, size);
}

static struct disk_source file_source(struct disk_image *image)
{
    return (struct disk_source){image, image->digest->size, read_file};
}

static uint64_t find_data(void *context, uint64_t offset)
{
    const struct disk_image *image = context;
    off_t found = lseek(image->fd, (off_t)offset, SEEK_DATA);
    if (found >= 0) {
        return found;
    }
    /* Any other error means that holes cannot be found here. */
    return errno == ENXIO ? image->digest->size : offset;
}

static struct error *open_locked(struct disk_image *image, const char *path, bool snapshot)
{
    struct error *error = file_open(path, image->name, snapshot ? O_RDONLY : O_RDWR, &image->fd,
                                    &image->digest->size);
    if (error) {
        return error;
    }
    /* QEMU takes this kind of lock too, so each of us sees the other's. */
    struct flock lock = {.l_type = snapshot ? F_RDLCK : F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(image->fd, F_OFD_SETLK, &lock) == 0) {
        return NULL;
    }
    if (errno == EAGAIN || errno == EACCES) {
        return error_new(ERROR_FAILED, "%s is locked: it is in use already, or is named twice",
                         image->name);
    }
    return error_from_errno(errno, "cannot lock %s", image->name);
}

static struct error *check_content(struct disk_image *image)
{
    uint64_t size = image->digest->size;
    uint8_t head[DISK_CHECK_HEAD_SIZE] = {0};
    struct error *error = read_file(image, 0, head, min_u64(size, sizeof(head)));
    return error ? error : disk_check(image->name, head, size);
}

struct error *disk_image_open(const char *path, bool snapshot, struct disk_image **image)
{
    struct disk_image *opened = alloc_zeroed(sizeof(*opened));
    opened->digest = &opened->own_digest;
    opened->name = alloc_format("disk %s", path);
    struct error *error = open_locked(opened, path, snapshot);
    if (!error) {
        error = check_content(opened);
    }
    if (!error && snapshot) {
        error = overlay_create(file_source(opened), &opened->overlay);
    }
    if (error) {
        disk_image_close(opened);
        return error;
    }
    opened->current = snapshot ? overlay_view(opened->overlay) : file_source(opened);
    *image = opened;
    return NULL;
}

struct error *disk_image_over(struct disk_source source, struct disk_digest *digest,
                              struct disk_image **image)
{
    struct overlay *overlay;
    struct error *error = overlay_create(source, &overlay);
    if (error) {
        return error;
    }
    struct disk_image created = {
        .fd = -1, .overlay = overlay, .current = overlay_view(overlay), .digest = digest};
    *image = alloc_copy(&created, sizeof(created));
    return NULL;
}

void disk_image_close(struct disk_image *image)
{
    if (!image) {
        return;
    }
    overlay_destroy(image->overlay);
    if (image->fd >= 0) {
        close(image->fd);
    }
    disk_digest_free(&image->own_digest);
    free(image->name);
    free(image);
}

uint64_t disk_image_size(const struct disk_image *image)
{
    return image->digest->size;
}

struct error *disk_image_store(struct disk_image *image, uint32_t index,
                               struct chunk_writer *writer)
{
    return images_write_disk(writer, index, file_source(image), find_data, image->digest);
}

struct error *disk_image_read(struct disk_image *image, uint64_t offset, void *data, size_t size)
{
    return image->current.read(image->current.context, offset, data, size);
}

struct error *disk_image_write(struct disk_image *image, uint64_t offset, const void *data,
                               size_t size, size_t *written)
{
    disk_digest_note_write(image->digest, offset, size);
    if (image->overlay) {
        return overlay_write(image->overlay, offset, data, size, written);
    }
    return file_write(image->fd, image->name, offset, data, size, written);
}

struct error *disk_image_flush(struct disk_image *image)
{
    if (image->overlay || fdatasync(image->fd) == 0) {
        return NULL;
    }
    return error_from_errno(errno, "cannot flush %s", image->name);
}

struct error *disk_image_digest(struct disk_image *image, uint8_t digest[DISK_DIGEST_SIZE])
{
    return disk_digest_compute(image->digest, image->current, digest);
}
