#include "gpuherd/worker/signature.hpp"

#include <algorithm>
#include <map>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

std::optional<Dtype> dtype_named(const std::string& name) {
  static const std::map<std::string, Dtype> types{
      {"char", Dtype::int8},
      {"signed char", Dtype::int8},
      {"uchar", Dtype::uint8},
      {"unsigned char", Dtype::uint8},
      {"bool", Dtype::uint8},
      {"__nv_bfloat", Dtype::bfloat16},
      {"short", Dtype::int16},
      {"ushort", Dtype::uint16},
      {"unsigned short", Dtype::uint16},
      {"int", Dtype::int32},
      {"uint", Dtype::uint32},
      {"unsigned int", Dtype::uint32},
      {"long", Dtype::int64},
      {"long long", Dtype::int64},
      {"ulong", Dtype::uint64},
      {"unsigned long", Dtype::uint64},
      {"unsigned long long", Dtype::uint64},
      {"half", Dtype::float16},
      {"__half", Dtype::float16},
      {"float", Dtype::float32},
      {"double", Dtype::float64},
  };
  const auto found = types.find(name);
  return found != types.end() ? std::optional(found->second) : std::nullopt;
}

// Kernels have other names for the types that C lacks.
bool stands_for(std::optional<Dtype> declared, Dtype given) {
  if (!declared || declared == given || declared == part_of(given) || given == Dtype::record)
    return true;
  const bool is_integer = kind_of(*declared) == 'i' || kind_of(*declared) == 'u';
  return (given == Dtype::boolean || given == Dtype::bfloat16) && is_integer &&
         size_of(*declared) == size_of(given);
}

bool is_local(const BoundArgument& argument) {
  return std::holds_alternative<LocalMemory>(argument);
}

std::string element_of(std::string type) {
  const std::size_t digits = type.find_last_not_of("0123456789") + 1;
  constexpr std::array<std::string_view, 5> kWidths{"2", "3", "4", "8", "16"};
  return std::ranges::count(kWidths, type.substr(digits)) > 0 ? type.erase(digits) : type;
}

// A struct cannot have a member that is wider than its alignment, unless it is packed.
bool may_consist_of(const CompiledParameter& parameter, Dtype given) {
  const std::optional<Dtype> element = dtype_named(element_of(parameter.type));
  if (element) return stands_for(element, given);
  return parameter.alignment <= 1 || parameter.alignment >= size_of(part_of(given));
}

// Of a record, or of a last axis that is about as long as the kernel's type, such as the 3 of
// float3. 0 if the array does not show what one element is.
std::uint64_t element_bytes_of(const BoundArray& array, std::uint64_t type_bytes) {
  const std::uint64_t elements = ArrayLayout{Dtype::uint8, array.shape}.elements();
  if (array.dtype == Dtype::record)
    return array.shape.empty() || elements == 0 ? array.row_bytes() : array.bytes() / elements;
  const std::uint64_t last =
      (array.shape.size() > 1 ? array.shape.back() : array.row_elements) * size_of(array.dtype);
  return 2 * last > type_bytes && last < 2 * type_bytes ? last : 0;
}

// What the argument is, if it does not fit.
std::string mismatch(const CompiledParameter& parameter, const BoundArgument& argument) {
  if (is_local(argument)) return parameter.is_local ? "" : "\"local\"";
  if (const auto* scalar = std::get_if<Scalar>(&argument)) {
    const std::size_t bytes = scalar->bytes().size();
    const bool fits = scalar->wide.empty() ? stands_for(dtype_named(parameter.type), scalar->dtype)
                                           : may_consist_of(parameter, scalar->dtype);
    if (parameter.is_pointer || !fits) return "a scalar of " + name_of(scalar->dtype);
    return parameter.bytes == 0 || parameter.bytes == bytes
               ? ""
               : "a scalar of " + counted(bytes, "byte");
  }
  const auto& array = std::get<BoundArray>(argument);
  if (!parameter.is_pointer || parameter.is_local || !may_consist_of(parameter, array.dtype))
    return "an array of " + name_of(array.dtype);
  if (const std::uint64_t own = parameter.type_bytes, given = element_bytes_of(array, own);
      own != 0 && given != 0 && given % own != 0 && own % given != 0)
    return fmt::format("an array whose elements have {} bytes, not {}", given, own);
  if (!is_written(array.role) || !parameter.is_const) return "";
  return fmt::format("{} \"{}\" array", array.role == Role::reduce ? "a" : "an",
                     name_of(array.role));
}

std::string spelled_out(const CompiledParameter& parameter) {
  const bool has_own_name = parameter.spelling.find(parameter.type) == std::string::npos;
  return parameter.spelling + (has_own_name ? fmt::format(" (of {})", parameter.type) : "");
}

}  // namespace

Signature::Signature(std::string entry, const CompiledKernel& compiled)
    : entry_(std::move(entry)),
      api_(compiled.api),
      parameters_(compiled.parameters),
      constants_(compiled.constants) {}

bool Signature::is_passed(const KernelCall& call, std::size_t position) const {
  return api_ == Api::opencl ||
         (!is_local(call.arguments[position]) && call.constant_at(position) == nullptr);
}

void Signature::check_count(const KernelCall& call) const {
  std::size_t given = 0;
  for (std::size_t i = 0; i < call.arguments.size(); ++i) given += is_passed(call, i) ? 1 : 0;
  if (parameters_.size() == given + (call.geometry.has_grid() ? 0 : 2)) return;
  std::string has = fmt::format("{} has {}", text(), counted(parameters_.size(), "parameter"));
  if (api_ == Api::opencl && !call.constants.empty())
    has = R"(OpenCL takes "constants" as further parameters, after the "args". )" + has;
  if (call.geometry.has_grid())
    fail(R"({}, but it is called with {}; with a "grid" it takes exactly its "args")", has, given);
  fail("{}, but it is called with {}: the job's {}, then `first` and `count`{}", has, given + 2,
       counted(given, "argument"),
       parameters_.size() == given ? ". With a \"grid\", a kernel takes its \"args\" alone" : "");
}

void Signature::check_constant(const KernelCall& call, std::size_t number) const {
  const CompiledParameter& variable = constants_[number];
  const std::size_t position = call.constants[number].position;
  const BoundArray* array = call.array_at(position);
  const auto* scalar = std::get_if<Scalar>(&call.arguments[position]);
  const Dtype dtype = array != nullptr ? array->dtype : scalar->dtype;
  const std::uint64_t bytes = array != nullptr ? array->bytes() : scalar->bytes().size();
  if (!may_consist_of(variable, dtype))
    fail("{} is {}, but the variable holds {}", call.name_at(position), name_of(dtype),
         variable.type);
  // A table may have room to spare.
  if (bytes > variable.bytes || (array == nullptr && bytes < variable.bytes)) {
    fail("{} has {}, but the variable has {}", call.name_at(position), counted(bytes, "byte"),
         with_commas(variable.bytes));
  }
}

std::vector<bool> Signature::check(const KernelCall& call) const {
  std::vector<bool> unprotected(call.arguments.size());
  check_count(call);
  for (std::size_t number = 0; number < constants_.size(); ++number) check_constant(call, number);
  std::size_t next = 0;
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    if (!is_passed(call, i)) continue;
    const CompiledParameter& parameter = parameters_[next++];
    if (const Constant* constant = call.constant_at(i);
        constant != nullptr && constant->name != parameter.name) {
      fail(
          R"(OpenCL takes {} as a parameter of that name, in the order of the "constants", but {} has "{}" there)",
          call.name_at(i), entry_, parameter.name);
    }
    if (const std::string given = mismatch(parameter, call.arguments[i]); !given.empty())
      fail("{} is {}, but {} takes {} there", call.name_at(i), given, text(),
           spelled_out(parameter));
    const BoundArray* array = call.array_at(i);
    unprotected[i] = array != nullptr && !is_written(array->role) && !parameter.is_const;
  }
  for (const CompiledParameter& parameter : std::span(parameters_).subspan(next)) {
    const Dtype dtype = dtype_named(parameter.type).value_or(Dtype::record);
    if (parameter.is_pointer || (dtype != Dtype::uint64 && dtype != Dtype::int64)) {
      fail(
          "the last two parameters of {}, `first` and `count`, must be 64-bit integers: "
          "unsigned long long in CUDA, ulong in OpenCL",
          text());
    }
  }
  return unprotected;
}

std::string Signature::text() const {
  std::vector<std::string> spellings(parameters_.size());
  std::ranges::transform(parameters_, spellings.begin(), &CompiledParameter::spelling);
  return fmt::format("{}({})", entry_, join(spellings, ", "));
}

}  // namespace gpuherd
