/* Looking behind overlayfs. */
#pragma once

/* Opens for reading the file of the upper layer that `fd` stands for. ENOENT if there is none, so
 * that nothing has written to it; EREMOTE if that layer is out of reach, as it is in a container.
 */
int overlay_open_upper(int fd);
