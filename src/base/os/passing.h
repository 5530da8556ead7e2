/* Passes a descriptor to another process, in a datagram to an abstract socket. Nothing waits. */
#pragma once

#include <sys/types.h>

/* Returns the socket. */
int passing_listen(const char *address);
int passing_send(const char *address, int fd);
/* Returns the first descriptor that root or `sender` has sent. EAGAIN if there is none. */
int passing_receive(int socket, uid_t sender);
