// gpuherd through its C++ library. Usage: PART BACKEND KERNEL_FOLDER [DEVICE...]
#include <deque>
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
    constexpr int kTrips = 10'000;
    const auto [x, y] = random_and_empty(kSlices * kSmallJob);
    const KernelHandle axpy = load("axpy");
    std::vector<Task> roots;
    std::vector<Task> doubles;
    for (std::size_t at = 0; at < x.size(); at += kSmallJob) {
      const Buffer<float> in = x.slice(at, kSmallJob);
      const Buffer<float> out = y.slice(at, kSmallJob);
      roots.push_back(placed(square_root(in, out)));
      doubles.push_back(placed(Task(axpy).scalar(1.0F).in(in).in(in).out(out)));
    }
    report_trips("round trip", times_of(kTrips, [&] { client_.submit(roots[0]).get(); }));
    check_roots(x.data(), y.data(), kSmallJob);
    report("pipelined, jobs/s", jobs_per_second(roots));
    check_roots(x.data(), y.data(), x.size());

    report_trips("round trip of a user's kernel",
                 times_of(kTrips, [&] { client_.submit(doubles[0]).get(); }));
    check_doubles(x.data(), y.data(), kSmallJob);
    report("a user's kernel pipelined, jobs/s", jobs_per_second(doubles));
    check_doubles(x.data(), y.data(), x.size());

    // A timeout keeps a job out of the ring.
    const Task timed = Task(roots[0]).timeout(std::chrono::minutes(1));
    report_trips("round trip through the dispatcher",
                 times_of(kTrips / 4, [&] { client_.submit(timed).get(); }));
    check_roots(x.data(), y.data(), kSmallJob);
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

  void heat(const Field& plate) {
    const std::size_t n = plate.side;
    measure_steps(plate, {n, n}, [&](NamedArray t, NamedArray u) {
      return Task(load("heat"))
          .grid({n, n})
          .block({32, 8})
          .in(t, {.halo = 1})
          .out(u)
          .scalar(plate.side);
    });
  }

  void periodic(const Field& cube, const Field& channel) {
    const KernelHandle stencil =
        client_.load(load_kernel({"periodic", "periodic_stencil.cu", "periodic_stencil.cl"},
                                 kernel_folder_ + "/../../bench"));
    std::size_t n = cube.side;
    measure_steps(cube, {n, n, n}, [&](NamedArray t, NamedArray u) {
      return Task(stencil)
          .grid({n, n, n})
          .block({64, 4, 1})
          .in(t, {.halo = 1, .wrap = true})
          .out(u)
          .scalar(cube.side);
    });
    n = channel.side;
    measure_steps(channel, {9, n, n}, [&](NamedArray f, NamedArray g) {
      return Task(load("flow"))
          .grid({n, n})
          .block({64, 4})
          .constant("omega", kOmega)
          .in(f, {.halo = 1, .wrap = true, .axis = 1})
          .out(g, {.axis = 1})
          .scalar(channel.side)
          .scalar(channel.side);
    });
  }

  void matmul() {
    constexpr std::size_t kSide = kLargeSide;
    constexpr std::size_t kCells = kSide * kSide;
    const auto all = client_.allocate<float>(3 * kCells);
    fill_with_pattern(all.data(), 2 * kCells);
    const Buffer<float> product = all.slice(2 * kCells, kCells);
    const Task task = Task(load("matmul"))
                          .grid({kSide, kSide})
                          .split()
                          .scalar(kLargeSide)
                          .in(all.slice(0, kCells), kSide)
                          .whole(all.slice(kCells, kCells))
                          .out(product, kSide);
    report("ms", 1e3 * median_of(7, [&] { run(task); }));
    report("checksum", checksum(product.data(), kCells));
  }

 private:
  // `step` makes the kernel's call from one array to the other.
  void measure_steps(const Field& field, const Shape& shape,
                     const std::function<Task(NamedArray, NamedArray)>& step) {
    const auto start = client_.allocate<float>(field.count);
    const auto end = client_.allocate<float>(field.count);
    fill_with_pattern(start.data(), start.size(), field.level);
    Steps steps;
    const NamedArray t = steps.array("t", start, shape);
    const NamedArray u = steps.like("u", t);
    steps.add(step(t, u)).swap(t, u).save(t, end);
    report_further_steps(field, end.data(), [&](int count) { run(steps.repeat(count).task()); });
  }

  std::pair<Buffer<float>, Buffer<float>> random_and_empty(std::size_t count) {
    const Buffer<float> x = client_.allocate<float>(count);
    fill_randomly(x.data(), count);
    return {x, client_.allocate<float>(count)};
  }

  // Each is submitted by a call of its own, and awaited before its slice is used again.
  double jobs_per_second(const std::vector<Task>& tasks) {
    constexpr double kSecondsPerSample = 0.2;
    std::size_t jobs = tasks.size();
    const auto run_all = [&] {
      std::deque<Future> futures;
      for (std::size_t job = 0; job < jobs; ++job) {
        if (futures.size() == tasks.size()) {
          futures.front().get();
          futures.pop_front();
        }
        futures.push_back(client_.submit(tasks[job % tasks.size()]));
      }
      for (const Future& future : futures) future.get();
    };
    jobs *= 1 + static_cast<std::size_t>(kSecondsPerSample / median_of(1, run_all));
    return static_cast<double>(jobs) / median_of(5, run_all);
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
  for (const Field& plate : plates()) {
    if (part == "heat") benchmark.heat(plate);
  }
  if (part == "periodic") benchmark.periodic(gpu_cube(), gpu_channel());
  if (part == "periodic-small") benchmark.periodic(cube_of(128, 10), channel_of(512, 10));
  if (part == "mandelbrot") benchmark.mandelbrot(kGpuPicture, 7);
  if (part == "mandelbrot-once") benchmark.mandelbrot(kGpuPicture, 1);
  if (part == "mandelbrot-small") benchmark.mandelbrot(kCpuPicture, 5);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
