#include "gpuherd/worker/cuda/device_source.hpp"

#include <algorithm>
#include <set>
#include <span>

#include <boost/algorithm/string/replace.hpp>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/model/jobs/source_tokens.hpp"

namespace gpuherd::cuda {
namespace {

// `gridDim` becomes a plain name, since the toolkit's headers also call members and parameters so.
constexpr const char* kWholeGridIds = R"(extern "C" {{
__constant__ unsigned {1};
__constant__ dim3 {2};
}}
__device__ __forceinline__ uint3 gpuherd_block_index() {{
  uint3 index = blockIdx;
  {0};
  return index;
}}
__device__ __forceinline__ unsigned gpuherd_grid_row() {{ return blockIdx.y; }}
#define blockIdx gpuherd_block_index()
#define gridDim {2}
#line 1
)";

// Every name has a prefix, since a user's macros may have any other.
constexpr const char* kFusedEntry = R"(
template <unsigned... gpuherd_i> struct gpuherd_list {{}};
template <unsigned gpuherd_n, unsigned... gpuherd_i>
struct gpuherd_below : gpuherd_below<gpuherd_n - 1, gpuherd_n - 1, gpuherd_i...> {{}};
template <unsigned... gpuherd_i> struct gpuherd_below<0, gpuherd_i...> : gpuherd_list<gpuherd_i...> {{}};
template <class gpuherd_type>
__device__ __forceinline__ gpuherd_type gpuherd_from(unsigned long long gpuherd_word) {{
  static_assert(sizeof(gpuherd_type) <= sizeof gpuherd_word, "");
  gpuherd_type gpuherd_value;
  memcpy(&gpuherd_value, &gpuherd_word, sizeof gpuherd_value);
  return gpuherd_value;
}}
template <class... gpuherd_types, unsigned... gpuherd_i>
__device__ __forceinline__ void gpuherd_call(const unsigned long long* gpuherd_job, gpuherd_list<gpuherd_i...>) {{
  {0}(gpuherd_from<gpuherd_types>(gpuherd_job[gpuherd_i])...);
}}
template <class... gpuherd_types>
__device__ __forceinline__ void gpuherd_run(void (*)(gpuherd_types...), const unsigned long long* gpuherd_table) {{
  constexpr unsigned gpuherd_n = sizeof...(gpuherd_types);
  __shared__ unsigned long long gpuherd_job[gpuherd_n];
  for (unsigned gpuherd_i = threadIdx.x; gpuherd_i < gpuherd_n; gpuherd_i += blockDim.x)
    gpuherd_job[gpuherd_i] = gpuherd_table[gpuherd_n * gpuherd_grid_row() + gpuherd_i];
  __syncthreads();
  gpuherd_call<gpuherd_types...>(gpuherd_job, gpuherd_below<gpuherd_n>());
}}
__global__ void {1}(const unsigned long long* gpuherd_table) {{
  gpuherd_run(static_cast<decltype(&{0})>(nullptr), gpuherd_table);
}}
)";

std::string with_block_index(const std::string& change, const std::string& source) {
  if (source.find("ctaid") != std::string::npos) {
    fail(
        "the kernel reads its block's id in assembly, which gpuherd cannot shift; use \"split\": "
        "false");
  }
  return fmt::format(kWholeGridIds, change, kFirstBlockSymbol, kGridSizeSymbol) + source;
}

class HostCodeRemover {
 public:
  explicit HostCodeRemover(const std::string& source)
      : source_(source), tokens_(tokens_of(source)), result_(source) {}

  std::string run() && {
    std::size_t start = 0;
    for (std::size_t i = 0; i < tokens_.size(); ++i) {
      const Token token = tokens_[i];
      if (is_directive(token)) {
        note_macro(token);
        if (start == i) ++start;
      } else if (token == "(") {
        i = closing_of(tokens_, i);
      } else if (token == "{" || token == "}" || token == ";") {
        const std::span head = std::span(tokens_).subspan(start, i - start);
        if (token == "{" && !opens_scope(head)) i = closing_of(tokens_, i);
        if (i < tokens_.size() && is_for_host(head)) blank(start, i);
        start = i + 1;
      }
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool is_marked(std::span<const Token> words) const {
    return std::ranges::any_of(words, [&](Token word) { return marks_.contains(word); });
  }

  // "#define HD __host__ __device__" makes another mark.
  void note_macro(Token directive) {
    const std::vector<Token> words = tokens_of(directive.substr(1));
    if (words.size() > 2 && words[0] == "define" && is_marked(words)) marks_.insert(words[1]);
  }

  static bool opens_scope(std::span<const Token> head) {
    return std::ranges::count(head, "namespace") > 0 || (head.size() == 2 && head[0] == "extern");
  }

  [[nodiscard]] bool is_for_host(std::span<const Token> head) const {
    const bool uses_std =
        !head.empty() && head[0] == "using" && std::ranges::count(head, "std") > 0;
    const auto opening = std::ranges::find(head, "(");
    if (uses_std || opening == head.end() || is_marked(head)) return uses_std;
    // Neither "struct __attribute__((aligned(16))) P" nor "const int kTile = (1 << 4)" is a
    // function.
    if (opening - head.begin() == 2 && head[0] == "struct") return false;
    return head[0] == "template" || std::ranges::count(head, "operator") > 0 ||
           std::find(head.begin(), opening, "=") == opening;
  }

  void blank(std::size_t first, std::size_t last) {
    for (const Token token : std::span(tokens_).subspan(first, last + 1 - first)) {
      const auto start = result_.begin() + (token.data() - source_.data());
      if (!is_directive(token))
        std::replace_if(start, start + std::ssize(token), [](char c) { return c != '\n'; }, ' ');
    }
  }

  const std::string& source_;
  std::vector<Token> tokens_;
  std::string result_;
  // A declaration with one of these is no function of the host.
  std::set<Token> marks_{"__global__", "__device__", "__constant__",  "constexpr", "typedef",
                         "using",      "__align__",  "static_assert", "alignas"};
};

}  // namespace

std::string cut_on_axis(const std::string& source, std::size_t axis) {
  return with_block_index(
      fmt::format("index.{} += {}", std::string_view("xyz").at(axis), kFirstBlockSymbol), source);
}

std::string fused(const std::string& source, const std::string& entry) {
  return "#undef __launch_bounds__\n#define __launch_bounds__(...)\n" +
         with_block_index("index.y = 0",
                          boost::algorithm::replace_all_copy(source, "__global__", "__device__")) +
         fmt::format(kFusedEntry, entry, kFusedSymbol);
}

std::string without_host_code(const std::string& source) {
  return HostCodeRemover(source).run();
}

}  // namespace gpuherd::cuda
