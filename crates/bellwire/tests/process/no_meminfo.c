/* Preloaded, this makes the kernel seem older than Linux 4.12, which added SO_MEMINFO. */

#define _GNU_SOURCE
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int getsockopt(int socket, int level, int name, void *value, socklen_t *size) {
  if (level == SOL_SOCKET && name == SO_MEMINFO) {
    errno = ENOPROTOOPT;
    return -1;
  }
  return (int)syscall(SYS_getsockopt, socket, level, name, value, size);
}
