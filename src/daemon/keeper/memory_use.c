#include "daemon/keeper/memory_use.h"

#include <link.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/os/files.h"

#define OOM_SCORE_PATH "/proc/self/oom_score_adj"

int oom_score_read(void)
{
    AUTO_BUFFER struct buffer text = {0};
    return read_file(OOM_SCORE_PATH, 100, &text) < 0 ? 0
                                                     : (int)strtol(buffer_text(&text), NULL, 10);
}

void oom_score_set(int counts)
{
    AUTO_CLOSE int fd = open(OOM_SCORE_PATH, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        (void)dprintf(fd, "%d", counts);
}

static int drop_read_only_pages(struct dl_phdr_info *object, size_t size UNUSED,
                                void *context UNUSED)
{
    uintptr_t page = (uintptr_t)getpagesize();
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        uintptr_t first = (start + page - 1) / page * page;
        uintptr_t end = (start + segment->p_memsz) / page * page;
        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W) && first < end)
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives numbers */
            (void)madvise((void *)first, end - first, MADV_DONTNEED);
    }
    return 0;
}

void release_code_pages(void)
{
    dl_iterate_phdr(drop_read_only_pages, NULL);
}
