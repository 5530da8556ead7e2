#include "base/os/passing.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/os/files.h"

/* Returns its size. */
static socklen_t fill_address(struct sockaddr_un *to, const char *address)
{
    const size_t size = MIN(strlen(address), sizeof to->sun_path - 1);
    *to = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(to->sun_path + 1, address, size);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + size);
}

static int new_socket(void)
{
    return checked_fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

int passing_listen(const char *address)
{
    struct sockaddr_un own;
    const socklen_t size = fill_address(&own, address);
    AUTO_CLOSE int fd = new_socket();
    if (fd < 0)
        return fd;
    if (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (const struct sockaddr *)&own, size) < 0)
        return last_error();
    return take_fd(&fd);
}

int passing_send(const char *address, int fd)
{
    struct sockaddr_un to;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct msghdr message = {.msg_name = &to,
                             .msg_namelen = fill_address(&to, address),
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    const struct cmsghdr header = {
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(control, &header, sizeof header);
    memcpy(control + CMSG_LEN(0), &fd, sizeof fd);
    AUTO_CLOSE int from = new_socket();
    return from < 0 ? from : checked(sendmsg(from, &message, MSG_NOSIGNAL));
}

int passing_receive(int socket, uid_t sender)
{
    for (;;) {
        /* The kernel closes the descriptors that find no room. */
        _Alignas(
            struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred)) + CMSG_LEN(sizeof(int))];
        struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
        struct ucred from = {.uid = (uid_t)-1};
        AUTO_CLOSE int fd = -1;
        if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) < 0)
            return last_error();
        for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part;
             part = CMSG_NXTHDR(&message, part)) {
            if (part->cmsg_type == SCM_CREDENTIALS)
                memcpy(&from, CMSG_DATA(part), sizeof from);
            else if (part->cmsg_type == SCM_RIGHTS)
                memcpy(&fd, CMSG_DATA(part), sizeof fd);
        }
        if (fd >= 0 && (from.uid == 0 || from.uid == sender))
            return take_fd(&fd);
    }
}
