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

}  // namespace

Signature::Signature(std::string entry, const std::vector<std::string>& parameter_types)
    : entry_(std::move(entry)) {
  for (const std::string& spelling : parameter_types) parameters_.push_back(parse(spelling));
}

Signature::Parameter Signature::parse(const std::string& spelling) {
  const std::size_t star = spelling.find('*');
  std::vector<std::string> words = split(spelling.substr(0, star), ' ');
  const bool is_const = std::erase(words, "const") > 0;
  std::erase_if(words, [](const std::string& word) { return word.empty() || word == "volatile"; });
  std::string type = join(words, " ");
  // A pointer to float4 reads an array of floats.
  if (star != std::string::npos) type.erase(type.find_last_not_of("0123456789") + 1);
  return {spelling, star != std::string::npos, is_const, dtype_named(type)};
}

std::string Signature::mismatch(const Parameter& parameter, const BoundArgument& argument) {
  if (const auto* scalar = std::get_if<Scalar>(&argument)) {
    const bool fits =
        !parameter.is_pointer && parameter.dtype.value_or(scalar->dtype) == scalar->dtype;
    return fits ? "" : fmt::format("a scalar of {}", name_of(scalar->dtype));
  }
  const auto& array = std::get<BoundArray>(argument);
  if (!parameter.is_pointer || parameter.dtype.value_or(array.dtype) != array.dtype) {
    return fmt::format("an array of {}", name_of(array.dtype));
  }
  return array.role == Role::out && parameter.is_const ? "an \"out\" array" : "";
}

void Signature::check(const std::vector<BoundArgument>& arguments) const {
  if (parameters_.size() != arguments.size() + 2) {
    fail("{} has {}, but it is called with {}: the job's {}, then `first` and `count`", text(),
         counted(parameters_.size(), "parameter"), arguments.size() + 2,
         counted(arguments.size(), "argument"));
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (const std::string given = mismatch(parameters_[i], arguments[i]); !given.empty()) {
      fail("argument {} is {}, but {} takes {} there", i + 1, given, text(),
           parameters_[i].spelling);
    }
  }
  for (std::size_t i = arguments.size(); i < parameters_.size(); ++i) {
    if (parameters_[i].is_pointer || size_of(parameters_[i].dtype.value_or(Dtype::uint64)) != 8 ||
        parameters_[i].dtype == Dtype::float64) {
      fail(
          "the last two parameters of {}, `first` and `count`, must be 64-bit integers: "
          "unsigned long long in CUDA, ulong in OpenCL",
          text());
    }
  }
}

std::string Signature::text() const {
  std::vector<std::string> spellings(parameters_.size());
  std::ranges::transform(parameters_, spellings.begin(), &Parameter::spelling);
  return fmt::format("{}({})", entry_, join(spellings, ", "));
}

}  // namespace gpuherd
