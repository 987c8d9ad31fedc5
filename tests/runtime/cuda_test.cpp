#include "runtime/cuda.h"

#include <dlfcn.h>
#include <doctest/doctest.h>

#include <array>
#include <bit>

#include "tests/stand_ins/cuda_driver.h"

namespace logos {
namespace {

using doctest::Contains;

const std::string kPtx = ".visible .entry first(...) .visible .entry second(...)";
const std::vector<GpuEntry> kEntries{{"first", 32}, {"second", 256}};

StandInCard& fresh_card() {
  void* library = dlopen(LOGOS_STAND_IN_DRIVER, RTLD_NOW);
  REQUIRE(library != nullptr);
  return *static_cast<StandInCard*>(dlsym(library, "stand_in_card")) = {};
}

std::shared_ptr<Gpu> open_stand_in() { return open_cuda(LOGOS_STAND_IN_DRIVER); }

TEST_CASE("the CUDA launcher copies, launches in order, waits, and frees all that it took") {
  StandInCard& card = fresh_card();
  card.parameters = 3;
  Memory outlives_the_device;
  {
    const std::shared_ptr<Gpu> gpu = open_stand_in();
    const Memory memory = outlives_the_device = gpu->allocate(8);
    const std::array<float, 1> written{2.5};
    std::array<float, 2> read{};
    gpu->write(memory, std::as_bytes(std::span(written)));
    gpu->read(memory, std::as_writable_bytes(std::span(read)));
    CHECK(read == std::array<float, 2>{2.5, 0});

    const std::vector<KernelHandle> kernels = gpu->load(kPtx, kEntries);
    const Memory empty = gpu->allocate(0);
    gpu->run(std::vector<Call>{{kernels[1], {&memory}, {7, -1}, 132},
                               {kernels[1], {&memory}, {7, -1}, 0},
                               {kernels[0], {&empty, &memory}, {9}, 1}});
    REQUIRE(card.launches.size() == 2);
    CHECK(card.finished_launches == 2);
    CHECK(card.launches[0].kernel == "second");
    CHECK(card.launches[0].blocks == 132);
    CHECK(card.launches[0].threads == 256);
    const auto address = std::bit_cast<uint64_t>(memory.address.get());
    CHECK(card.launches[0].parameters == std::vector<uint64_t>{address, 7, UINT64_MAX});
    CHECK(card.launches[1].kernel == "first");
    CHECK(card.launches[1].parameters[1] == address);
  }
  CHECK(card.contexts == 1);
  outlives_the_device = {};
  CHECK(card.allocations == 0);
  CHECK(card.modules == 0);
  CHECK(card.contexts == 0);
}

TEST_CASE("a machine that cannot run the kernels is told why, and pointed to --simulate") {
  StandInCard& card = fresh_card();
  CHECK_THROWS_WITH(open_cuda("libno-such-driver.so"), Contains("there is no CUDA driver"));
  CHECK_THROWS_WITH(open_cuda("libno-such-driver.so"), Contains("--simulate"));

  card.capability = 7;
  CHECK_THROWS_WITH(open_stand_in(), Contains("compute capability 7, and 8 is needed; --simulate"));
  card.failing_call = "cuInit";
  card.failure = 100;
  CHECK_THROWS_WITH(open_stand_in(),
                    Contains("no CUDA-capable device (CUDA error 100); --simulate"));
  card.driver_version = 11080;
  CHECK_THROWS_WITH(open_stand_in(), Contains("CUDA 11.8, and 12.0 is needed; --simulate"));
  CHECK(card.contexts == 0);
}

TEST_CASE("the driver's failures become errors") {
  StandInCard& card = fresh_card();
  const std::shared_ptr<Gpu> gpu = open_stand_in();
  const auto fail = [&](const char* call, int status) {
    card.failing_call = call;
    card.failure = status;
  };

  fail("cuMemAlloc_v2", 2);
  CHECK_THROWS_WITH(gpu->allocate(100), Contains("cannot give 100 bytes: out of memory"));
  fail("cuModuleLoadDataEx", 218);
  CHECK_THROWS_WITH(gpu->load(kPtx, kEntries), Contains("line 1: bad"));
  fail("cuCtxSynchronize", 700);
  CHECK_THROWS_WITH(gpu->load("", kEntries), Contains("cuModuleGetFunction failed"));
  CHECK(card.modules == 0);
  const std::vector<Call> calls{{gpu->load(kPtx, kEntries)[0], {}, {}, 1}};
  CHECK_THROWS_WITH(gpu->run(calls), Contains("unknown error (CUDA error 700)"));
}

}  // namespace
}  // namespace logos
