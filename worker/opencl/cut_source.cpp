#include "gpuherd/worker/opencl/cut_source.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/model/jobs/source_tokens.hpp"

namespace gpuherd::opencl {
namespace {

// PoCL optimizes a small launch as if its offsets were small too. So they get a term that the
// compiler cannot bound, and that is zero since every cut launch has three dimensions.
constexpr const char* kWholeGridIds = R"(
#define GPUHERD_ID __attribute__((always_inline)) size_t
GPUHERD_ID gpuherd_offset(uint d) {{
  size_t gpuherd_value = get_global_offset(d);
#if defined(__x86_64__) || defined(__aarch64__)
  gpuherd_value += ((size_t)get_work_dim() - 3) * 0x9e3779b97f4a7c15;
#endif
  return gpuherd_value;
}}
GPUHERD_ID gpuherd_group_id(uint d) {{ return get_group_id(d) + (d == {0} ? gpuherd_offset(0) : 0); }}
GPUHERD_ID gpuherd_num_groups(uint d) {{ return d == {0} ? gpuherd_offset(1) : get_num_groups(d); }}
GPUHERD_ID gpuherd_local_size(uint d) {{ return d == {0} ? gpuherd_offset(2) & 0xffff : get_local_size(d); }}
GPUHERD_ID gpuherd_global_id(uint d) {{ return gpuherd_group_id(d) * gpuherd_local_size(d) + get_local_id(d); }}
GPUHERD_ID gpuherd_global_size(uint d) {{
  return gpuherd_num_groups(d) * gpuherd_local_size(d) - (d == {0} ? gpuherd_offset(2) >> 16 : 0);
}}
#define get_group_id gpuherd_group_id
#define get_num_groups gpuherd_num_groups
#define get_global_id gpuherd_global_id
#define get_global_size gpuherd_global_size
#define get_global_offset(d) ((size_t)0)
#define get_work_dim() ((uint){0} + 1)
#define get_global_linear_id() \
  ((get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0))
#line 1
)";

class EntryRewriter {
 public:
  EntryRewriter(const std::string& source, std::vector<CompiledParameter> parameters)
      : source_(source), arrays_(std::move(parameters)), tokens_(tokens_of(source)) {
    std::erase_if(arrays_,
                  [](const CompiledParameter& each) { return !each.is_pointer || each.is_local; });
  }

  // Branches of an #if may each have the entry, and so may a prototype or a call.
  std::string run(const std::string& entry) && {
    std::set<std::size_t> bodies;
    for (std::size_t i = 1; i + 1 < tokens_.size(); ++i) {
      if (tokens_[i] != entry || tokens_[i + 1] != "(") continue;
      const std::size_t closing = closing_of(tokens_, i + 1);
      std::size_t end = closing;
      while (end < tokens_.size() && tokens_[end] != "{" && tokens_[end] != ";") ++end;
      if (end == tokens_.size()) continue;
      const Token next = tokens_[closing + 1];
      if (tokens_[i - 1] == "void" || next == "{" || next == "__attribute__") {
        rewrite_parameters(i + 1, closing);
        if (tokens_[end] == "{") bodies.insert(end);
      } else {
        // Another kernel calls it, and is not the one that runs.
        for (std::size_t array = 0; array < arrays_.size(); ++array) before(closing) += ", 0";
      }
    }
    if (bodies.empty()) {
      fail(
          "gpuherd cannot split {}, since a macro makes it or its parameters; use \"split\": false",
          entry);
    }
    for (const std::size_t opening : bodies) shift_pointers(opening);
    std::string result = source_;
    for (const auto& [place, text] : std::views::reverse(insertions_)) result.insert(place, text);
    return result;
  }

 private:
  [[nodiscard]] std::size_t place_of(std::size_t token) const {
    return &tokens_[token].front() - source_.data();
  }
  std::string& before(std::size_t token) { return insertions_[place_of(token)]; }

  void rewrite_parameters(std::size_t opening, std::size_t closing) {
    for (std::size_t i = opening; i < closing; ++i) {
      if (std::ranges::count(arrays_, tokens_[i], &CompiledParameter::name) > 0 &&
          tokens_[i - 1] != "struct")
        before(i) += "gpuherd_";
    }
    for (std::size_t i = 0; i < arrays_.size(); ++i)
      before(closing) += fmt::format(", long gpuherd{}_shift", i);
  }

  // They are declared anew, since they may be const.
  void shift_pointers(std::size_t body) {
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      insertions_[place_of(body) + 1] += fmt::format(
          " __typeof__(gpuherd_{0}) {0} = (__typeof__(gpuherd_{0}))(({1} char*)gpuherd_{0} + "
          "gpuherd{2}_shift);",
          arrays_[i].name, arrays_[i].is_in_constant_memory ? "__constant" : "__global", i);
    }
  }

  const std::string& source_;
  std::vector<CompiledParameter> arrays_;
  std::vector<Token> tokens_;
  std::map<std::size_t, std::string> insertions_;  // by their places in the source
};

}  // namespace

std::string cut_on_axis(const std::string& source, const std::string& entry,
                        const std::vector<CompiledParameter>& parameters, std::size_t axis) {
  return fmt::format(kWholeGridIds, axis) + EntryRewriter(source, parameters).run(entry);
}

}  // namespace gpuherd::opencl
