#include "mount/common/locate.h"

void located_close(struct located *located)
{
    if (located->file.directory == located->source)
        located->file.directory = -1;
    if (located->file.fd == located->source)
        located->file.fd = -1;
    source_file_close(&located->file);
    free(located->path);
    *located = LOCATED_NONE;
}

static int find_by_name(const struct vfs *vfs, unsigned flags, struct source_file *file)
{
    const int source = vfs->paths.source;
    const char *name = path_name(file->path);
    AUTO_FREE char *directory = name == file->path ? NULL : path_directory(file->path);
    file->directory = directory ? open_beneath(source, directory, O_PATH | O_DIRECTORY) : source;
    if (file->directory < 0)
        return file->directory;
    if (!(flags & LOCATE_FD))
        return file_status_at(file->directory, name, &file->status);
    file->fd = *name ? open_beneath(file->directory, name, O_PATH) : source;
    return file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
}

static char *path_in_source(struct vfs *vfs, const struct node *node)
{
    const struct area *area = area_of(vfs, node);
    char *path = nodes_path(vfs->nodes, node);
    char *found = area->find_in_source ? area->find_in_source(vfs, area, path) : NULL;
    if (!found)
        return path;
    free(path);
    return found;
}

static int locate_by_name(struct vfs *vfs, const struct node *node, unsigned flags,
                          struct located *located)
{
    located_close(located);
    located->file.path = located->path = path_in_source(vfs, node);
    located->source = vfs->paths.source;
    located->by_name = true;
    int result = find_by_name(vfs, flags, &located->file);
    if (result < 0)
        return is_not_there(result) ? -ESTALE : result;
    return node_is_file(node, &located->file.status) ? 0 : -ESTALE;
}

static int locate_held(struct vfs *vfs, const struct node *node, struct located *located)
{
    const struct area *area = area_of(vfs, node);
    located_close(located);
    located->path = nodes_path(vfs->nodes, node);
    int result = area->find_held(vfs, area, located->path, &located->file);
    located->file.path = located->path;
    if (result < 0)
        return is_not_there(result) ? -ESTALE : result;
    return node_is_file(node, &located->file.status) ? 0 : -ESTALE;
}

static int locate_by_handle(struct vfs *vfs, const struct node *node, struct located *located)
{
    struct source_file *file = &located->file;
    located_close(located);
    file->path = located->path = nodes_path(vfs->nodes, node);
    file->fd = nodes_copy_descriptor(vfs->nodes, node);
    if (file->fd == -ESTALE && node_is_unlinked(node))
        return -ENOENT;
    return file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
}

int locate(struct vfs *vfs, struct node *node, unsigned flags, struct located *located)
{
    int result = node_is_unlinked(node) ? -ESTALE : locate_by_name(vfs, node, flags, located);
    if (result == -ESTALE && !node_is_unlinked(node)) {
        /* A rename through the mount may have been halfway. */
        GUARD(&vfs->renaming);
        result = locate_by_name(vfs, node, flags, located);
    }
    if (result == -ESTALE && !node_is_unlinked(node) && area_of(vfs, node)->find_held)
        result = locate_held(vfs, node, located);
    if ((result == -ESTALE || result == -EACCES) &&
        (node_is_unlinked(node) || (flags & LOCATE_ANY_NAME))) {
        int by_handle = locate_by_handle(vfs, node, located);
        return by_handle == -ESTALE ? result : by_handle;
    }
    return result;
}

void refresh_twins(struct vfs *vfs, const struct node *node)
{
    size_t count = 0;
    AUTO_FREE uint64_t *twins = nodes_twins(vfs->nodes, node, &count);
    for (size_t i = 0; i < count; i++)
        refresh_attributes(vfs, twins[i]);
}
