// gpuherd through its C++ library. Usage: PART BACKEND KERNEL_FOLDER [DEVICE...]
#include <string_view>

#include "gpuherd/client/client.hpp"
#include "measure.hpp"

namespace {

using namespace bench;
using namespace gpuherd;

constexpr Picture kCpuPicture{1024, 768, 2048};

class Benchmark {
 public:
  Benchmark(Api api, std::string kernel_folder, std::vector<std::string> devices)
      : api_(api), kernel_folder_(std::move(kernel_folder)), devices_(std::move(devices)) {}

  void large() {
    const auto [x, y] = random_and_empty(kGibibyteOfFloats);
    report("1 GiB, ms", 1e3 * median_of(11, [&] { run(square_root(x, y)); }));
    check_roots(x.data(), y.data(), x.size());
  }

  void small() {
    constexpr int kTrips = 20'000;
    constexpr std::size_t kSlices = 4096;
    constexpr std::size_t kPipelined = 100'000;
    const auto [x, y] = random_and_empty(kSlices * kSmallJob);
    std::vector<Task> tasks;
    for (std::size_t at = 0; at < x.size(); at += kSmallJob) {
      tasks.push_back(placed(square_root(x.slice(at, kSmallJob), y.slice(at, kSmallJob))));
    }
    const std::vector<double> trips = times_of(kTrips, [&] { client_.submit(tasks[0]).get(); });
    check_roots(x.data(), y.data(), kSmallJob);
    report("round trip, median, us", 1e6 * trips[kTrips / 2]);
    report("round trip, p99, us", 1e6 * trips[kTrips - (kTrips / 100)]);

    const Buffer<float> first = x.slice(0, kSmallJob);
    const Task axpy =
        placed(Task(load("axpy")).scalar(1.0F).in(first).in(first).out(y.slice(0, kSmallJob)));
    report("round trip of a user's kernel, median, us",
           1e6 * median_of(kTrips, [&] { client_.submit(axpy).get(); }));
    if (!std::equal(first.begin(), first.end(), y.begin(),
                    [](float a, float b) { return 2 * a == b; })) {
      throw std::runtime_error("wrong axpy");
    }

    report("pipelined, jobs/s", kPipelined / median_of(3, [&] {
                                  std::vector<Future> futures;
                                  futures.reserve(kPipelined);
                                  for (std::size_t job = 0; job < kPipelined; ++job)
                                    futures.push_back(client_.submit(tasks[job % kSlices]));
                                  for (const Future& future : futures) future.get();
                                }));
    check_roots(x.data(), y.data(), x.size());
  }

  // Without repeats there is no warming up either, which is for runs of a minute.
  void mandelbrot(const Picture& picture, int repeats) {
    const auto steps = client_.allocate<unsigned>(picture.pixels());
    const Task task = Task(load("mandelbrot"))
                          .scalar(picture.width)
                          .scalar(picture.height)
                          .scalar(picture.most_steps)
                          .out(steps);
    const auto draw = [&] { run(task); };
    report("ms", 1e3 * (repeats > 1 ? median_of(repeats, draw) : time_of(draw)));
    report("checksum", checksum(steps.data(), steps.size()));
  }

  void heat(const Plate& plate) {
    const std::size_t n = plate.side;
    const auto start = client_.allocate<float>(n * n);
    const auto end = client_.allocate<float>(n * n);
    fill_with_pattern(start.data(), start.size());
    Steps steps;
    const NamedArray t = steps.array("t", start, n);
    const NamedArray u = steps.like("u", t);
    steps.add(Task(load("heat"))
                  .grid({n, n})
                  .block({32, 8})
                  .in(t, {.halo = 1})
                  .out(u)
                  .scalar(plate.side));
    steps.swap(t, u).save(t, end);
    report_further_steps(plate, end.data(), [&](int count) { run(steps.repeat(count).task()); });
  }

  void matmul() {
    constexpr std::size_t kSide = kLargeSide;
    constexpr std::size_t kCells = kSide * kSide;
    const auto all = client_.allocate<float>(3 * kCells);
    fill_with_pattern(all.data(), 2 * kCells);
    const Buffer<float> product = all.slice(2 * kCells, kCells);
    const Task task = Task(load("matmul"))
                          .grid({kSide, kSide})
                          .scalar(kLargeSide)
                          .in(all.slice(0, kCells), kSide)
                          .whole(all.slice(kCells, kCells))
                          .out(product, kSide);
    report("ms", 1e3 * median_of(7, [&] { run(task); }));
    report("checksum", checksum(product.data(), kCells));
  }

 private:
  std::pair<Buffer<float>, Buffer<float>> random_and_empty(std::size_t count) {
    const Buffer<float> x = client_.allocate<float>(count);
    fill_randomly(x.data(), count);
    return {x, client_.allocate<float>(count)};
  }

  KernelHandle load(const std::string& name) {
    return client_.load(load_kernel({name, name + ".cu", name + ".cl"}, kernel_folder_));
  }

  [[nodiscard]] Task placed(Task task) const { return task.backend(api_).devices(devices_); }
  void run(const Task& task) { client_.submit(placed(task)).get(); }

  Client client_;
  Api api_;
  std::string kernel_folder_;
  std::vector<std::string> devices_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::runtime_error("this is a part of bench/run.py");
  const std::string_view part = argv[1];
  Benchmark benchmark(std::string_view(argv[2]) == "cuda" ? Api::cuda : Api::opencl, argv[3],
                      {argv + 4, argv + argc});
  if (part == "large") benchmark.large();
  if (part == "small") benchmark.small();
  if (part == "matmul") benchmark.matmul();
  for (const Plate& plate : kPlates) {
    if (part == "heat") benchmark.heat(plate);
  }
  if (part == "mandelbrot") benchmark.mandelbrot(kGpuPicture, 7);
  if (part == "mandelbrot-once") benchmark.mandelbrot(kGpuPicture, 1);
  if (part == "mandelbrot-small") benchmark.mandelbrot(kCpuPicture, 5);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
