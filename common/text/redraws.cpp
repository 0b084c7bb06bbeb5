#include "gpuherd/common/text/redraws.hpp"

#include <algorithm>
#include <utility>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// As much of a terminal as progress bars use. A line that is written again is replaced whole.
class Lines {
 public:
  void write(std::string_view rest) {
    while (!rest.empty()) {
      const std::size_t taken = obey_sequence(rest);
      if (taken == 0) put(rest.front());
      rest.remove_prefix(std::max<std::size_t>(taken, 1));
    }
  }

  std::vector<std::string> take() && {
    while (!lines_.empty() && trim(lines_.back()).empty()) lines_.pop_back();
    return std::move(lines_);
  }

 private:
  void put(char letter) {
    if (letter == '\n' && ++row_ == lines_.size()) lines_.emplace_back();
    if (letter == '\n' || letter == '\r' || letter == '\b') {
      at_start_ = true;
      return;
    }
    if (std::exchange(at_start_, false)) lines_[row_].clear();
    lines_[row_] += letter;
  }

  // The length of a sequence that moves up, erases, colours or hides the cursor; 0 for anything
  // else.
  std::size_t obey_sequence(std::string_view text) {
    if (!text.starts_with("\x1b[")) return 0;
    const std::size_t end = text.find_first_not_of("0123456789?;", 2);
    if (end == std::string_view::npos ||
        std::string_view("AFGJKhlm").find(text[end]) == std::string_view::npos)
      return 0;
    if (text[end] == 'A' || text[end] == 'F')
      row_ -= std::min<std::size_t>(row_, parse_digits(text.substr(2, end - 2)).value_or(1));
    at_start_ = at_start_ || text[end] == 'A' || text[end] == 'F' || text[end] == 'G';
    return end + 1;
  }

  std::vector<std::string> lines_{""};
  std::size_t row_ = 0;
  bool at_start_ = true;
};

}  // namespace

std::vector<std::string> settled_lines(std::string_view output) {
  Lines lines;
  lines.write(output);
  return std::move(lines).take();
}

}  // namespace gpuherd
