#include "gpuherd/model/jobs/kernel_source.hpp"

#include <algorithm>
#include <optional>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kMaxIncludeDepth = 200;

// What follows `#word` on the line, if it is that directive.
std::optional<std::string_view> directive(std::string_view line, std::string_view word) {
  line = trim(line);
  if (!line.starts_with('#')) return std::nullopt;
  line = trim(line.substr(1));
  if (!line.starts_with(word)) return std::nullopt;
  return trim(line.substr(word.size()));
}

// Whether a block comment is open at the end of the line.
bool ends_in_comment(std::string_view line, bool in_comment) {
  bool in_string = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const std::string_view next = line.substr(i, 2);
    if (in_string) {
      in_string = line[i] != '"';
      if (line[i] == '\\') ++i;
    } else if (next == (in_comment ? "*/" : "/*")) {
      in_comment = !in_comment;
      ++i;
    } else if (!in_comment) {
      if (next == "//") break;
      in_string = line[i] == '"';
    }
  }
  return in_comment;
}

// Writes included files into the text, with #line marks so that the compiler names the user's
// files. An include that is not found stays for the worker to judge: it may be the compiler's own,
// or switched off by #if.
class Inliner {
 public:
  explicit Inliner(std::vector<std::string> folders) : folders_(std::move(folders)) {}

  std::string run(const std::string& path, const std::string& text) && {
    append(path, text);
    return std::move(text_);
  }

 private:
  void append(const std::string& path, const std::string& text) {
    if (open_files_.size() == kMaxIncludeDepth) fail("{}: includes are nested too deeply", path);
    const std::vector<std::string> lines = split(text, '\n');
    const auto says_once = [](std::string_view line) {
      return directive(line, "pragma").value_or("").starts_with("once");
    };
    open_files_.push_back(real_path(path));
    const bool once = std::ranges::any_of(lines, says_once);
    if (once) {
      std::string guard = "GPUHERD_ONCE_" + digest(open_files_.back());
      std::ranges::replace(guard, '-', '_');
      text_ += fmt::format("#ifndef {0}\n#define {0}\n", guard);
    }
    mark_line(path, 1);
    bool in_comment = false;
    bool mark_may_be_skipped = false;
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const std::string& line = lines[i];
      const auto header = in_comment ? std::nullopt : find_header(line, path);
      const bool continues_comment = in_comment;
      in_comment = ends_in_comment(line, in_comment);
      if (header) {
        // A file that includes itself, however indirectly, is stopped by its guard.
        if (std::ranges::count(open_files_, real_path(*header)) == 0)
          append(*header, read_text_file(*header, kMaxKernelSourceBytes));
        mark_line(path, in_comment ? i + 1 : i + 2);
        if (in_comment) text_ += "/*\n";
        mark_may_be_skipped = true;
        continue;
      }
      text_.append(!continues_comment && says_once(line) ? "" : line).append("\n");
      const bool ends_branch = directive(line, "endif") || directive(line, "el");
      if (mark_may_be_skipped && ends_branch && !in_comment && !line.ends_with('\\')) {
        mark_line(path, i + 2);
      }
    }
    if (once) text_ += "#endif\n";
    open_files_.pop_back();
    if (text_.size() > kMaxKernelSourceBytes) {
      fail("{} with its includes is larger than the limit of {}", path,
           format_size(kMaxKernelSourceBytes));
    }
  }

  void mark_line(const std::string& path, std::size_t number) {
    text_ += fmt::format("#line {} \"", number);
    for (const char letter : printable(path)) {
      if (letter == '"' || letter == '\\') text_ += '\\';
      text_ += letter;
    }
    text_ += "\"\n";
  }

  [[nodiscard]] std::optional<std::string> find_header(std::string_view line,
                                                       const std::string& includer) const {
    const std::string_view target = directive(line, "include").value_or("");
    const bool quoted = target.starts_with('"');
    if (!quoted && !target.starts_with('<')) return std::nullopt;
    const std::string_view name = target.substr(1, target.find(quoted ? '"' : '>', 1) - 1);
    std::vector<std::string> folders = folders_;
    if (quoted) folders.insert(folders.begin(), parent_of(includer));
    for (const std::string& folder : folders) {
      if (std::string path = path_under(folder, name); file_exists(path)) return path;
    }
    return std::nullopt;
  }

  std::vector<std::string> folders_;
  std::vector<std::string> open_files_;
  std::string text_;
};

// Other options that have the compiler read files, which gpuherd would not see change.
void refuse_reading_option(const std::string& option) {
  for (const char* start : {"-include", "--pre-include", "--include", "-isystem", "-iquote",
                            "-imacros", "-idirafter"}) {
    if (option.starts_with(start))
      fail("the option {} is not supported; use -I for a folder, and #include for a file", start);
  }
}

KernelCode load_code(const std::string& path, const std::string& own_text,
                     const std::vector<std::string>& options, const std::string& folder) {
  KernelCode code;
  if (path.empty() && own_text.empty()) return code;
  std::vector<std::string> include_folders;
  for (auto option = options.begin(); option != options.end(); ++option) {
    std::string text = *option;
    if ((text == "-I" || text == "-D") && option + 1 != options.end()) text += *++option;
    if (text.starts_with("-I")) {
      include_folders.push_back(path_under(folder, trim(text.substr(2))));
    } else {
      refuse_reading_option(text);
      code.options.push_back(text);
    }
  }
  const std::string file = path_under(folder, own_text.empty() ? path : "<source>");
  code.text =
      Inliner(include_folders)
          .run(file, own_text.empty() ? read_text_file(file, kMaxKernelSourceBytes) : own_text);
  return code;
}

}  // namespace

std::string KernelSource::id() const {
  return digest(encode(*this));
}

KernelSource load_kernel(const KernelFiles& files, const std::string& folder) {
  if (files.entry.empty() || files.entry.find_first_not_of(kLettersOfNames) != std::string::npos) {
    fail("the entry \"{}\" is not the name of a function", files.entry);
  }
  if ((files.cuda + files.opencl + files.cuda_text + files.opencl_text).empty()) {
    fail("a kernel needs a \"cuda\" source file, an \"opencl\" one, or both");
  }

  return {files.entry, load_code(files.cuda, files.cuda_text, files.cuda_options, folder),
          load_code(files.opencl, files.opencl_text, files.opencl_options, folder), files.block};
}

}  // namespace gpuherd
