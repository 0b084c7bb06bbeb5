#include "gpuherd/jobfile/argument_reader.hpp"

#include <bit>
#include <charconv>

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

std::optional<Dtype> read_dtype(const JsonValue& object) {
  const JsonValue* value = find_member(object, "dtype");
  if (value == nullptr) return std::nullopt;
  const auto dtype = parse_dtype(read_string(*value));
  if (dtype) return dtype;
  if (to_lower(value->text) == "float") fail_type(*value, R"("float32" or "float64")");
  fail_at(*value, "unknown type \"{}\"{}", value->text, suggest(value->text, dtype_names()));
}

std::uint64_t read_length(const JsonValue& value) {
  return read_integer(value, 0, kMaxArrayBytes);
}

std::optional<Shape> read_shape(const JsonValue& object) {
  const JsonValue* value = find_member(object, "shape");
  if (value == nullptr) return std::nullopt;
  if (value->kind == Kind::number) return Shape{read_length(*value)};
  if (read_list(*value).size() > kMaxDimensions) {
    fail_at(*value, "a shape has at most {} dimensions", kMaxDimensions);
  }
  Shape shape;
  for (const JsonValue& length : value->items) shape.push_back(read_length(length));
  return shape;
}

template <class Float, class Bits>
std::uint64_t float_bits(const JsonValue& value) {
  Float number = 0;
  const std::string_view text = value.text;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) {
    fail_type(value, "within the range of that type");
  }
  return std::bit_cast<Bits>(number);
}

Scalar read_scalar(Dtype dtype, const JsonValue& value) {
  if (value.kind != Kind::number) fail_type(value, "a number");
  if (dtype == Dtype::float16) fail_at(value, "a scalar cannot be float16; pass a float32");
  if (dtype == Dtype::float32) return {dtype, float_bits<float, std::uint32_t>(value)};
  if (dtype == Dtype::float64) return {dtype, float_bits<double, std::uint64_t>(value)};

  const bool is_signed = kind_of(dtype) == 'i';
  const std::uint64_t most = UINT64_MAX >> (64 - (8 * size_of(dtype)) + (is_signed ? 1 : 0));
  const std::uint64_t most_negative = is_signed ? most + 1 : 0;
  const auto integer = parse_integer(value.text);
  if (!integer || integer->magnitude > (integer->negative ? most_negative : most)) {
    fail_type(value, fmt::format("a whole number from {}{} to {}", is_signed ? "-" : "",
                                 most_negative, most));
  }
  return {dtype, integer->negative ? 0 - integer->magnitude : integer->magnitude};
}

Argument read_argument(const JsonValue& argument, const std::string& folder) {
  if (argument.kind != Kind::object || argument.items.empty()) {
    fail_type(argument, R"(an argument such as {"float32": 2.5} or {"in": "x.npy"})");
  }
  for (const auto& [key, role] :
       {std::pair{"in", Role::in}, {"out", Role::out}, {"whole", Role::whole}}) {
    if (const JsonValue* path = find_member(argument, key)) {
      check_keys(argument, "an array argument", {key, "dtype", "shape"});
      return FileArray{role, read_path(*path, folder), read_dtype(argument), read_shape(argument)};
    }
  }
  const JsonValue& first = argument.items.front();
  const auto dtype = parse_dtype(first.key);
  std::vector<std::string> keys = dtype ? std::vector{first.key} : dtype_names();
  if (!dtype) keys.insert(keys.end(), {"in", "out", "whole"});
  check_keys(argument, "an argument", keys);
  if (!dtype) fail_type(first, "a path");
  return read_scalar(*dtype, first);
}

}  // namespace

std::vector<Argument> read_built_in_arguments(const BuiltInKernel& kernel, const JsonValue& job,
                                              const std::string& folder) {
  const JsonValue* input = find_member(job, "input");
  const JsonValue* count = find_member(job, "count");
  const JsonValue* output = find_member(job, "output");
  if ((input != nullptr) == (count != nullptr)) {
    fail_at(job, R"({} takes either an "input" file or a "count", and this job has {})",
            kernel.name, input != nullptr ? "both" : "neither");
  }
  if (output == nullptr)
    fail_at(job, "this job lacks \"output\", the file for its {}", kernel.results);
  const std::optional<Dtype> dtype = read_dtype(job);
  return {input != nullptr ? Argument{FileArray{Role::in, read_path(*input, folder), dtype}}
                           : Sequence{read_length(*count), dtype.value_or(Dtype::float32)},
          FileArray{Role::out, read_path(*output, folder)}};
}

std::vector<Argument> read_kernel_arguments(const JsonValue& job, const std::string& folder) {
  const JsonValue* list = find_member(job, "args");
  if (list == nullptr) fail_at(job, "this job lacks \"args\", the kernel's parameters in order");
  std::vector<Argument> arguments;
  for (const JsonValue& argument : read_list(*list))
    arguments.push_back(read_argument(argument, folder));
  return arguments;
}

std::string read_path(const JsonValue& value, const std::string& folder) {
  const std::string& path = read_string(value);
  const auto home = path.starts_with("~/") ? environment_variable("HOME") : std::nullopt;
  return home ? path_under(*home, path.substr(2)) : path_under(folder, path);
}

}  // namespace gpuherd
