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
  return value != nullptr ? std::optional(read_lengths(*value, 0, kMaxDimensions)) : std::nullopt;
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

Scalar read_number(Dtype dtype, const JsonValue& value) {
  if (dtype == Dtype::boolean) return {dtype, read_bool(value) ? 1U : 0U};
  if (value.kind != Kind::number)
    fail_type(value, value.text.find('{') == std::string::npos
                         ? "a number"
                         : R"(a number, or only "{step}" or a name of the sweep in braces)");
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

// A list is a vector or a struct, and a complex number is a list of its two parts.
Scalar read_scalar(Dtype dtype, const JsonValue& value) {
  if (!is_plain_number(part_of(dtype)) && dtype != Dtype::boolean)
    fail_at(value, "a scalar cannot be {}; pass a float32", name_of(dtype));
  if (value.kind == Kind::string && value.text == "{step}")
    return {.dtype = dtype, .is_step = true};
  const bool is_complex = kind_of(dtype) == 'c';
  if (value.kind != Kind::list && !is_complex) return read_number(dtype, value);
  if (value.items.empty() || (is_complex && value.items.size() != 2))
    fail_type(value, is_complex ? "a list of its real and imaginary parts"
                                : "a number, or a list of numbers");
  std::vector<std::byte> bytes;
  for (const JsonValue& item : value.items)
    std::ranges::copy(read_number(part_of(dtype), item).bytes(), std::back_inserter(bytes));
  return Scalar::of(dtype, bytes);
}

ArrayUse read_use(const JsonValue& argument, Role role) {
  ArrayUse use;
  if (const JsonValue* halo = find_member(argument, "halo")) use.halo = read_length(*halo);
  if (const JsonValue* rows = find_member(argument, "rows_per_block"))
    use.rows_per_block = read_integer(*rows, 1, kMaxArrayBytes);
  if (const JsonValue* wrap = find_member(argument, "wrap")) use.wrap = read_bool(*wrap);
  if (const JsonValue* row = find_member(argument, "first_row")) use.first_row = read_length(*row);
  if (const JsonValue* axis = find_member(argument, "axis"))
    use.axis = static_cast<std::uint32_t>(read_integer(*axis, 0, kMaxDimensions - 1));
  if (role != Role::reduce) return use;
  if (const JsonValue* start = find_member(argument, "start")) {
    if (start->kind == Kind::number) use.start = TypedNumber::parse(start->text);
    if (!use.start) fail_type(*start, "a number");
  }
  const JsonValue* op = find_member(argument, "op");
  if (op == nullptr) fail_at(argument, R"(this "reduce" lacks its "op": "sum", "min" or "max")");
  const std::optional<Reduction> known = parse_reduction(read_string(*op));
  if (!known) fail_type(*op, R"("sum", "min" or "max")");
  use.op = *known;
  return use;
}

// Those that an array has wherever it lies.
std::vector<std::string> keys_for(Role role) {
  std::vector<std::string> keys{name_of(role), "shape"};
  if (is_split(role)) keys.insert(keys.end(), {"rows_per_block", "first_row", "axis"});
  if (is_split(role) && is_read(role)) keys.insert(keys.end(), {"halo", "wrap"});
  if (role == Role::reduce) keys.insert(keys.end(), {"op", "start"});
  return keys;
}

FileArray read_file_array(const JsonValue& argument, Role role, const std::string& folder) {
  std::vector<std::string> keys = keys_for(role);
  keys.emplace_back("dtype");
  if (is_read(role)) keys.emplace_back("offset");
  if (role == Role::inout) keys.emplace_back("to");
  check_keys(argument, fmt::format("an array that is \"{}\"", name_of(role)), keys);
  FileArray array{.role = role,
                  .path = read_path(*find_member(argument, name_of(role)), folder),
                  .use = read_use(argument, role)};
  read_layout(argument, array);
  if (const JsonValue* to = find_member(argument, "to")) array.to = read_path(*to, folder);
  if (role == Role::reduce && (!array.shape || !array.dtype))
    fail_at(argument, R"(a "reduce" needs its "shape" and "dtype", such as [256] and "uint32")");
  return array;
}

// `read_array` gets the argument and its role.
template <class AnyArgument>
AnyArgument read_argument(const JsonValue& argument, const auto& read_array) {
  if (argument.kind != Kind::object || argument.items.empty()) {
    fail_type(argument, R"(an argument such as {"float32": 2.5} or {"in": "x.npy"})");
  }
  for (std::size_t role = 0; role < kRoleNames.size(); ++role) {
    if (find_member(argument, kRoleNames.at(role)) != nullptr)
      return read_array(argument, static_cast<Role>(role));
  }
  const JsonValue& first = argument.items.front();
  const auto dtype = parse_dtype(first.key);
  if (first.key == "int" || first.key == "float")
    throw JsonError(first.key_offset,
                    fmt::format(R"(say how wide it is; a kernel's {0} is "{0}32")", first.key));
  const bool is_known = dtype || first.key == "local";
  std::vector<std::string> keys = is_known ? std::vector{first.key} : dtype_names();
  if (!is_known) {
    keys.insert(keys.end(), kRoleNames.begin(), kRoleNames.end());
    keys.emplace_back("local");
  }
  check_keys(argument, "an argument", keys);
  if (!is_known) fail_type(first, "a path");
  if (dtype) return read_scalar(*dtype, first);
  return LocalMemory{static_cast<std::uint32_t>(read_integer(first, 1, kMaxLocalBytes))};
}

template <class AnyArgument>
std::vector<AnyArgument> read_arguments(const JsonValue& job, const auto& read_array) {
  const JsonValue* list = find_member(job, "args");
  if (list == nullptr) fail_at(job, "this job lacks \"args\", the kernel's parameters in order");
  std::vector<AnyArgument> arguments;
  for (const JsonValue& argument : read_list(*list))
    arguments.push_back(read_argument<AnyArgument>(argument, read_array));
  return arguments;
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
  return read_arguments<Argument>(job, [&](const JsonValue& argument, Role role) {
    return read_file_array(argument, role, folder);
  });
}

Argument read_constant(const JsonValue& value, const std::string& folder) {
  if (value.kind != Kind::object || value.items.empty())
    fail_type(value, R"(such as {"float32": 2.5} or {"whole": "table.npy"})");
  return read_argument<Argument>(value, [&](const JsonValue& argument, Role role) {
    if (role != Role::whole) fail_at(argument, R"(an array among "constants" must be "whole")");
    return read_file_array(argument, role, folder);
  });
}

std::vector<BoundArgument> read_step_arguments(
    const JsonValue& step, const std::function<std::uint32_t(const JsonValue&)>& position_of) {
  return read_arguments<BoundArgument>(step, [&](const JsonValue& argument, Role role) {
    check_keys(argument, fmt::format("a step's array that is \"{}\"", name_of(role)),
               keys_for(role));
    BoundArray array{.role = role,
                     .storage = BoundArray::Storage::named,
                     .share = {position_of(*find_member(argument, name_of(role)))},
                     .use = read_use(argument, role)};
    if (const std::optional<Shape> shape = read_shape(argument)) view_as(array, *shape);
    return array;
  });
}

void read_layout(const JsonValue& object, FileArray& array) {
  array.dtype = read_dtype(object);
  array.shape = read_shape(object);
  if (const JsonValue* offset = find_member(object, "offset")) array.offset = read_length(*offset);
}

Shape read_lengths(const JsonValue& value, std::uint64_t least, std::size_t most_axes) {
  const auto length = [&](const JsonValue& item) -> std::uint64_t {
    return read_integer(item, static_cast<std::int64_t>(least), kMaxArrayBytes);
  };
  if (value.kind == Kind::number) return {length(value)};
  if (read_list(value).size() > most_axes || (least > 0 && value.items.empty()))
    fail_at(value, "a {} has {} {} dimensions", value.key, least > 0 ? "1 to" : "at most",
            most_axes);
  Shape lengths(value.items.size());
  std::ranges::transform(value.items, lengths.begin(), length);
  return lengths;
}

double read_real(const JsonValue& value) {
  return std::bit_cast<double>(read_number(Dtype::float64, value).bits);
}

}  // namespace gpuherd
