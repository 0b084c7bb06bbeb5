// Files on their way from a frozen copy into the project. These throw filesystem errors too.
#pragma once

#include <string>

namespace gpuherd {

// Also true for a link that leads nowhere.
bool is_there(const std::string& path);
bool is_real_folder(const std::string& path);
bool have_same_bytes(const std::string& one, const std::string& other);

// Between file systems, the original goes only once the copy is whole and on the disk.
void move_whole(const std::string& from, const std::string& to);
// "out.csv" becomes "out.MARK.csv", or a longer name if that is taken.
std::string free_name_beside(const std::string& path, const std::string& mark);

}  // namespace gpuherd
