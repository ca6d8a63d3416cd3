#include "cli/jobs/post.h"

#include "base/file.h"

#include <errno.h>
#include <unistd.h>

#define FILE_NAME "a temporary file ($TMPDIR chooses another place)"

struct error *post_write(void *context, const void *data, size_t size)
{
    struct post *post = context;
    uint64_t offset = post->written;
    post->written += size;
    return file_write(post->files[post->task.file], FILE_NAME, offset, data, size, NULL);
}

bool post_take_task(struct post *post)
{
    post->written = 0;
    return TEMP_FAILURE_RETRY(write(post->line, "", 1)) == 1 &&
           TEMP_FAILURE_RETRY(read(post->line, &post->task, sizeof(post->task))) ==
               sizeof(post->task);
}
