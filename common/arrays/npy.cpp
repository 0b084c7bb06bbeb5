#include "gpuherd/common/arrays/npy.hpp"

#include <algorithm>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kVersionAt = kNpyMagic.size();
constexpr std::size_t kLengthAt = kVersionAt + 2;

[[noreturn]] void fail_truncated() {
  fail("the file is truncated: it ends inside its .npy header");
}

std::size_t length_field_bytes(std::string_view start) {
  if (start.size() < kNpyPreambleBytes) fail_truncated();
  const int major = static_cast<unsigned char>(start[kVersionAt]);
  if (major < 1 || major > 3) fail(".npy version {} is not supported, only 1 to 3", major);
  return major == 1 ? 2 : 4;
}

// Reads the Python dictionary that describes the array.
class DictionaryReader {
 public:
  explicit DictionaryReader(std::string_view text) : rest_(text) {}

  ArrayLayout read() {
    ArrayLayout layout;
    std::set<std::string_view> seen;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (!seen.insert(key).second) damaged("a key is repeated");
      if (key == "descr") {
        read_type(layout);
      } else if (key == "shape") {
        layout.shape = shape();
      } else if (key == "fortran_order") {
        layout.fortran_order = accept("True");
        if (!layout.fortran_order) expect("False");
      } else {
        damaged("it has an unknown key");
      }
      accept(",");
    }
    if (seen.size() != 3) damaged("it lacks descr, fortran_order or shape");
    return layout;
  }

 private:
  [[noreturn]] static void damaged(std::string_view how) {
    fail("the .npy header is damaged: {}", how);
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) damaged(fmt::format("{} is missing", token));
  }

  std::string_view take(std::size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view quoted() {
    const std::string_view quote = accept("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view text = take(rest_.find(quote));
    expect(quote);
    return text;
  }

  Shape shape() {
    Shape lengths;
    expect("(");
    while (!accept(")")) {
      const auto length = parse_digits(take(rest_.find_first_not_of("0123456789")));
      if (!length) damaged("its shape is not a list of lengths");
      if (lengths.size() == kMaxDimensions) fail("it has more than {} dimensions", kMaxDimensions);
      lengths.push_back(*length);
      accept("L");  // Python 2 marked long integers so.
      accept(",");
    }
    return lengths;
  }

  void read_type(ArrayLayout& layout) {
    if (accept("[")) fail("it holds records; save the field you need as an array of its own");
    const std::string_view descr = quoted();
    const std::string_view code =
        descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
    const auto dtype =
        code.empty() ? std::nullopt : dtype_of(code[0], parse_digits(code.substr(1)).value_or(0));
    if (code == "c8" || code == "c16") {
      fail(
          "it holds complex numbers, which are not supported; for a kernel of your own, save "
          ".view(\"float{}\") of it, which has the real and imaginary parts in turn",
          code == "c8" ? 32 : 64);
    }
    if (!dtype) {
      fail("it holds {} ('{}'), which are not supported; convert it with .astype(\"{}\")",
           describe_values(code), shortened(descr, 20),
           code.starts_with('c') ? "complex128" : "float32");
    }
    layout.dtype = *dtype;
    layout.big_endian = descr[0] == '>' && size_of(*dtype) > 1;
  }

  static std::string_view describe_values(std::string_view code) {
    if (code.starts_with('b')) return "booleans";
    if (code.starts_with('f') || code.starts_with('c')) return "extended-precision numbers";
    if (code.starts_with('O')) return "Python objects";
    if (code.starts_with('S') || code.starts_with('U')) return "strings";
    if (code.starts_with('M') || code.starts_with('m')) return "dates or times";
    return "values of an unknown type";
  }

  std::string_view rest_;
};

}  // namespace

std::size_t npy_header_bytes(std::string_view start) {
  const std::size_t field = length_field_bytes(start);
  std::size_t length = 0;
  for (std::size_t i = field; i-- > 0;) {
    length = (length << 8U) | static_cast<unsigned char>(start[kLengthAt + i]);
  }
  if (length > kMaxNpyHeaderBytes) {
    fail("its .npy header is larger than the limit of {}", format_size(kMaxNpyHeaderBytes));
  }
  return kLengthAt + field + length;
}

ArrayLayout parse_npy_header(std::string_view start) {
  const std::size_t end = npy_header_bytes(start);
  if (start.size() < end) fail_truncated();
  const std::size_t begin = kLengthAt + length_field_bytes(start);
  ArrayLayout layout = DictionaryReader(start.substr(begin, end - begin)).read();
  layout.data_offset = end;
  return layout;
}

std::string format_npy_header(const ArrayLayout& layout) {
  constexpr std::size_t kAlignment = 64;
  const char multibyte_order = layout.big_endian ? '>' : '<';
  std::string dictionary = fmt::format(
      "{{'descr': '{}{}{}', 'fortran_order': {}, 'shape': {}, }}",
      size_of(layout.dtype) == 1 ? '|' : multibyte_order, kind_of(layout.dtype),
      size_of(layout.dtype), layout.fortran_order ? "True" : "False", format_shape(layout.shape));
  while ((kLengthAt + 2 + dictionary.size() + 1) % kAlignment != 0) dictionary += ' ';
  dictionary += '\n';
  return std::string(kNpyMagic) + '\1' + '\0' + static_cast<char>(dictionary.size() & 0xffU) +
         static_cast<char>(dictionary.size() >> 8U) + dictionary;
}

}  // namespace gpuherd
