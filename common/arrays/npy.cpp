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

  // "<f4" is little-endian, of kind 'f', and has 4 bytes.
  struct TypeCode {
    explicit TypeCode(std::string_view descr)
        : code(descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()))),
          kind(code.empty() ? '?' : code[0]),
          bytes(code.empty() ? 0 : parse_digits(code.substr(1)).value_or(0)),
          big_endian(descr.starts_with('>') && bytes > 1) {}

    std::string_view code;
    char kind;
    std::uint64_t bytes;
    bool big_endian;
  };

  void read_type(ArrayLayout& layout) {
    const std::string_view start = rest_;
    if (accept("[")) {
      layout.record_bytes = record_bytes(0);
    } else {
      const std::string_view descr = quoted();
      const TypeCode type(descr);
      const auto dtype = dtype_of(type.kind, type.bytes);
      if (!dtype && type.kind != 'V') {
        fail("it holds {} ('{}'), which are not supported; convert it with .astype(\"{}\")",
             describe_values(type.code), shortened(descr, 20),
             type.kind == 'c' ? "complex128" : "float32");
      }
      layout.dtype = dtype.value_or(Dtype::record);
      layout.big_endian = type.big_endian;
      if (layout.dtype != Dtype::record) return;
      layout.record_bytes = type.bytes;
    }
    if (layout.record_bytes == 0) fail("its records are empty");
    layout.dtype = Dtype::record;
    layout.record_type = trim(start.substr(0, start.size() - rest_.size()));
  }

  // From "('x', '<f4'), ('v', '<f4', (3,))]". NumPy lists padding as fields without a name.
  std::uint64_t record_bytes(std::size_t depth) {
    if (depth == kMaxJsonDepth) damaged("its records are nested too deeply");
    ArrayLayout field{Dtype::record};
    std::uint64_t total = 0;
    while (!accept("]")) {
      expect("(");
      skip_field_name();
      expect(",");
      field.record_bytes =
          std::max<std::uint64_t>(accept("[") ? record_bytes(depth + 1) : field_bytes(quoted()), 1);
      field.shape = accept(",") ? shape() : Shape{};
      total += field.bytes();
      if (total > kMaxRowBytes) fail("a record is larger than {}", format_size(kMaxRowBytes));
      expect(")");
      accept(",");
    }
    return total;
  }

  void skip_field_name() {
    const bool has_title = accept("(");
    quoted();
    if (!has_title) return;
    expect(",");
    quoted();
    expect(")");
  }

  static std::uint64_t field_bytes(std::string_view descr) {
    const TypeCode type(descr.substr(0, descr.find('[')));
    if (type.big_endian) {
      fail("its records are big-endian; save a.astype(a.dtype.newbyteorder(\"<\")) of the array a");
    }
    if (type.bytes == 0 || type.bytes > kMaxRowBytes)
      fail("its records hold {}, which kernels cannot read", describe_values(type.code));
    return type.kind == 'U' ? 4 * type.bytes : type.bytes;
  }

  static std::string_view describe_values(std::string_view code) {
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
  layout.has_utf8_names = start[kVersionAt] == 3;
  return layout;
}

std::string format_npy_header(const ArrayLayout& layout) {
  constexpr std::size_t kAlignment = 64;
  const char multibyte_order = layout.big_endian ? '>' : '<';
  const std::string type =
      !layout.record_type.empty() && layout.dtype == Dtype::record
          ? layout.record_type
          : fmt::format("'{}{}{}'", size_of(layout.dtype) == 1 ? '|' : multibyte_order,
                        kind_of(layout.dtype), size_of(layout.dtype));
  std::string dictionary =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}", type,
                  layout.fortran_order ? "True" : "False", format_shape(layout.shape));
  char version = dictionary.size() > UINT16_MAX - kAlignment ? 2 : 1;
  if (layout.dtype == Dtype::record && layout.has_utf8_names) version = 3;
  const std::size_t field = version == 1 ? 2 : 4;
  while ((kLengthAt + field + dictionary.size() + 1) % kAlignment != 0) dictionary += ' ';
  dictionary += '\n';
  std::string header = std::string(kNpyMagic) + version + '\0';
  for (std::size_t i = 0; i < field; ++i) header += static_cast<char>(dictionary.size() >> (8 * i));
  return header + dictionary;
}

}  // namespace gpuherd
