// File calls that finish their work or throw. A `name` is what error messages call the file.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

Fd open_file(const std::string& path, int flags, mode_t mode = 0600);
Fd duplicate(int fd);
struct stat inspect(int fd);
bool file_exists(const std::string& path);
std::int64_t microseconds_of(const timespec& time);

// Returns how many bytes were read: fewer than asked for only at the end of the file.
std::size_t read_at(int fd, std::span<std::byte> into, std::uint64_t offset, std::string_view name);
std::string read_text_at(int fd, std::size_t most_bytes, std::uint64_t offset,
                         std::string_view name);
void write_at(int fd, std::span<const std::byte> bytes, std::uint64_t offset,
              std::string_view name);

std::string read_to_end(int fd, std::string_view name, std::size_t most_bytes);
std::string read_file(const std::string& path, std::size_t most_bytes);
// Readers see the old content or the new, never a part.
enum class Flush : bool { no, yes };
void replace_file(const std::string& path, std::string_view content, Flush flush = Flush::no,
                  unsigned mode = 0666);
// For what a user has asked to have written there. An old file stays whole until the new one is on
// the disk, and keeps its mode and the symbolic links to it. A device or a pipe is just written to.
void write_output_file(const std::string& path, std::string_view content);

// The names in a folder, sorted; none if it cannot be read.
std::vector<std::string> list_folder(const std::string& path);
// Creates missing parents too.
void make_folder(const std::string& path, mode_t mode);

std::string current_folder();
std::string parent_of(std::string_view path);
std::string file_name_of(std::string_view path);
// `path` if it is absolute, else `path` under `folder`.
std::string path_under(std::string_view folder, std::string_view path);
// Follows every link, also where the last part does not exist yet.
std::string real_path(const std::string& path);

}  // namespace gpuherd
