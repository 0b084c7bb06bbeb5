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

}  // namespace

Signature::Signature(std::string entry, const CompiledKernel& compiled)
    : entry_(std::move(entry)), skips_local_(!compiled.parameter_bytes.empty()) {
  for (std::size_t i = 0; i < compiled.parameter_types.size(); ++i) {
    parameters_.push_back(parse(compiled.parameter_types[i]));
    if (i < compiled.parameter_bytes.size()) parameters_.back().bytes = compiled.parameter_bytes[i];
  }
}

Signature::Parameter Signature::parse(const std::string& spelling) {
  const std::size_t star = spelling.find('*');
  std::vector<std::string> words = split(spelling.substr(0, star), ' ');
  const bool is_const = std::erase(words, "const") > 0;
  const bool in_local = std::erase(words, "local") > 0;
  std::erase_if(words, [](const std::string& word) { return word.empty() || word == "volatile"; });
  const std::string type = join(words, " ");
  return {spelling,          star != std::string::npos,     is_const,
          dtype_named(type), dtype_named(element_of(type)), in_local};
}

std::string Signature::mismatch(const Parameter& parameter, const BoundArgument& argument) {
  if (is_local(argument)) return parameter.is_local ? "" : "\"local\"";
  if (const auto* scalar = std::get_if<Scalar>(&argument)) {
    const std::size_t bytes = scalar->bytes().size();
    if (!parameter.is_pointer &&
        stands_for(scalar->wide.empty() ? parameter.dtype : parameter.element, scalar->dtype))
      return parameter.bytes.value_or(bytes) == bytes ? ""
                                                      : "a scalar of " + counted(bytes, "byte");
    return fmt::format("a scalar of {}", name_of(scalar->dtype));
  }
  const auto& array = std::get<BoundArray>(argument);
  if (!parameter.is_pointer || parameter.is_local || !stands_for(parameter.element, array.dtype))
    return fmt::format("an array of {}", name_of(array.dtype));
  if (!is_written(array.role) || !parameter.is_const) return "";
  return fmt::format("{} \"{}\" array", array.role == Role::reduce ? "a" : "an",
                     name_of(array.role));
}

void Signature::check_count(const KernelCall& call) const {
  const std::size_t given =
      call.arguments.size() - (skips_local_ ? std::ranges::count_if(call.arguments, is_local) : 0);
  if (parameters_.size() == given + (call.geometry.has_grid() ? 0 : 2)) return;
  const std::string has =
      fmt::format("{} has {}", text(), counted(parameters_.size(), "parameter"));
  if (call.geometry.has_grid())
    fail(R"({}, but it is called with {}; with a "grid" it takes exactly its "args")", has, given);
  fail("{}, but it is called with {}: the job's {}, then `first` and `count`{}", has, given + 2,
       counted(given, "argument"),
       parameters_.size() == given ? ". With a \"grid\", a kernel takes its \"args\" alone" : "");
}

std::vector<bool> Signature::check(const KernelCall& call) const {
  std::vector<bool> unprotected(call.arguments.size());
  check_count(call);
  std::size_t next = 0;
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    if (skips_local_ && is_local(call.arguments[i])) continue;
    const Parameter& parameter = parameters_[next++];
    if (const std::string given = mismatch(parameter, call.arguments[i]); !given.empty())
      fail("argument {} is {}, but {} takes {} there", i + 1, given, text(), parameter.spelling);
    const BoundArray* array = call.array_at(i);
    unprotected[i] = array != nullptr && !is_written(array->role) && !parameter.is_const;
  }
  for (std::size_t i = next; i < parameters_.size(); ++i) {
    if (parameters_[i].is_pointer || size_of(parameters_[i].dtype.value_or(Dtype::uint64)) != 8 ||
        parameters_[i].dtype == Dtype::float64) {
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
  std::ranges::transform(parameters_, spellings.begin(), &Parameter::spelling);
  return fmt::format("{}({})", entry_, join(spellings, ", "));
}

}  // namespace gpuherd
