// The yardstick for the host's work: only reading files, one after another into a batch's buffer.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

long read_files(const char** paths, int count, char* buffer) {
  long used = 0;
  for (int i = 0; i < count; i++) {
    struct stat status;
    const int file = open(paths[i], O_RDONLY);
    if (file < 0 || fstat(file, &status) || read(file, buffer + used, status.st_size) != status.st_size) return -1;
    close(file);
    used += (status.st_size + 63) / 64 * 64;
  }
  return used;
}
