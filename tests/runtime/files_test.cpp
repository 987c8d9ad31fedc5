// Plain files, tensor files and child processes.
#include "runtime/system/files.h"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/formats/tensor_file.h"
#include "runtime/system/process.h"
#include "runtime/text/text.h"
#include "tests/scratch_folder.h"

namespace logos {
namespace {

namespace fs = std::filesystem;
using doctest::Contains;
using namespace std::string_literals;
using Values = std::vector<double>;

Values values_of(const Tensor& tensor) {
  Values values;
  for (int64_t index = 0; index < tensor.size(); ++index) values.push_back(tensor.real_at(index));
  return values;
}

std::string little_endian(size_t value, int width) {
  return {reinterpret_cast<const char*>(&value), static_cast<size_t>(width)};
}

/// A file with the one tensor "w".
std::string safetensors(const std::string& fields, const std::string& data) {
  const std::string header = R"({"__metadata__": {"format": "pt"}, "w": {)" + fields + "}}";
  return little_endian(header.size(), 8) + header + data;
}

std::string npy(const std::string& type, const std::string& is_fortran, const std::string& shape,
                const std::string& data) {
  const std::string header =
      "{'descr': " + type + ", 'fortran_order': " + is_fortran + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1\0"s + little_endian(header.size(), 2) + header + data;
}

TEST_CASE("a write that fails leaves the old file and nothing else") {
  const ScratchFolder folder;
  const fs::path path = folder.write("out", "old");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{16, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  std::string message;
  setrlimit(RLIMIT_FSIZE, &small);
  try {
    write_file(path, {std::string(100, 'x')});
  } catch (const Error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  CHECK(message.ends_with("out: cannot be written: File too large"));
  CHECK(read_file(path) == "old");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a write goes through a link, and a missing file or a folder is named") {
  const ScratchFolder folder;
  const fs::path target = folder.write("target", "old");
  fs::create_symlink(target, folder.path() / "link");
  write_file(folder.path() / "link", {"n", "ew"});
  CHECK(read_file(target) == "new");
  CHECK_THROWS_WITH_AS(read_file(folder.path() / "gone"), Contains("gone: cannot be read"), Error);
  CHECK_THROWS_WITH_AS(read_file(folder.path()), Contains("Is a directory"), Error);
  CHECK_THROWS_WITH_AS(read_npy(folder.path()), Contains("not a regular file"), Error);
}

TEST_CASE("a process that is killed while it writes leaves the old file") {
  const ScratchFolder folder;
  const fs::path path = folder.write("out", "old");
  const pid_t child = fork();
  if (child == 0) {
    const rlimit small{16, 16};
    setrlimit(RLIMIT_FSIZE, &small);
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    write_file(path, {std::string(100, 'x')});
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WTERMSIG(status) == SIGKILL);
  CHECK(read_file(path) == "old");
  write_file(path, {"new"});
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a write removes its file's abandoned drafts, and nothing else") {
  const ScratchFolder folder;
  const fs::path abandoned = folder.write("out.0badf00d.part", "half");
  const std::vector<fs::path> others{
      folder.write("out.00000001.part", "still being written"), folder.write("out.part", "mine"),
      folder.write("out.chapter1.part", "mine"), folder.write("other.0badf00d.part", "half")};
  const int writer = open(others[0].c_str(), O_WRONLY);
  flock(writer, LOCK_EX);
  write_file(folder.path() / "out", {"whole"});
  close(writer);
  CHECK(!fs::exists(abandoned));
  for (const fs::path& other : others) CHECK(fs::exists(other));
}

TEST_CASE("a write keeps permissions, and a link to a file that is not there yet") {
  const ScratchFolder folder;
  const fs::path link = folder.path() / "link";
  fs::create_symlink("target", link);
  write_file(link, {"old"});
  const fs::perms chosen = fs::perms::owner_all | fs::perms::others_read;
  fs::permissions(link, chosen);
  write_file(link, {"new", {}});
  CHECK(fs::is_symlink(link));
  CHECK(read_file(folder.path() / "target") == "new");
  CHECK(fs::status(link).permissions() == chosen);

  fs::create_symlink("loop", folder.path() / "loop");
  CHECK_THROWS_WITH_AS(write_file(folder.path() / "loop", {}), Contains("loop: cannot be"), Error);
  CHECK_THROWS_WITH_AS(write_file(folder.path(), {}), Contains("Is a directory"), Error);
}

TEST_CASE("a text file loses its byte order mark, and must be UTF-8") {
  const ScratchFolder folder;
  CHECK(read_text_file(folder.write("text", "\uFEFFcafé\r\n")) == "café\r\n");
  CHECK_THROWS_WITH_AS(read_text_file(folder.write("text", "caf\xE9")),
                       Contains("text: is not UTF-8, from byte 4"), Error);
}

TEST_CASE("safetensors keep each stored type, aligned, and outlive their file") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "all.safetensors";
  TensorsByName written;
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16, DType::F64, DType::I64}) {
    Tensor& tensor = written["é \"" + std::string(name_of(dtype))] = Tensor(dtype, 3, 1);
    tensor.set_real(2, -3);
  }
  write_safetensors(path, written);
  const TensorsByName read = read_safetensors(path);
  write_safetensors(path, {});

  REQUIRE(read.size() == written.size());
  for (const auto& [name, tensor] : read) {
    CHECK(tensor.dtype() == written.at(name).dtype());
    CHECK(tensor.rows() == 3);
    CHECK(values_of(tensor) == Values{0, 0, -3});
    CHECK(reinterpret_cast<uintptr_t>(tensor.bytes()) % size_of(tensor.dtype()) == 0);
  }
  CHECK(read_safetensors(path).empty());
}

TEST_CASE("any rank is rows by columns, and small integers are widened") {
  const ScratchFolder folder;
  const auto read = [&](const std::string& fields) {
    const std::string file = safetensors(fields + R"(, "data_offsets": [0, 4])", "\xFF\xFF\1\0"s);
    return read_safetensors(folder.write("w.safetensors", file)).at("w");
  };
  const Tensor bytes = read(R"("dtype": "U8", "shape": [2, 2, 1])");
  CHECK(bytes.dtype() == DType::I64);
  CHECK(bytes.rows() == 4);
  CHECK(values_of(bytes) == Values{255, 255, 1, 0});
  const Tensor shorts = read(R"("dtype": "I16", "shape": [2])");
  CHECK(shorts.rows() == 1);
  CHECK(values_of(shorts) == Values{-1, 1});
  CHECK(values_of(read(R"("dtype": "I32", "shape": [])")) == Values{131071});
}

TEST_CASE("a broken safetensors file is refused, with the file and the tensor") {
  const ScratchFolder folder;
  const auto refused = [&](const std::string& contents, const std::string& message) {
    CHECK_THROWS_WITH_AS(read_safetensors(folder.write("bad", contents)),
                         Contains(("bad: " + message).c_str()), Error);
  };
  const auto entry = [](const std::string& dtype, const std::string& shape, const std::string& at) {
    return safetensors(
        R"("dtype": ")" + dtype + R"(", "shape": )" + shape + R"(, "data_offsets": )" + at,
        std::string(8, '\xFF'));
  };
  const std::string good = entry("F32", "[2]", "[0, 8]");
  for (size_t size = 0; size < good.size(); ++size) refused(good.substr(0, size), "");
  refused(entry("F32", "[2]", "[4, 12]"), "the tensor \"w\" needs 8 bytes from byte");
  refused(entry("F32", "[3]", "[0, 8]"), "the tensor \"w\" has the shape [3], which needs 12");
  refused(entry("F32", "[4611686018427387906]", "[0, 8]"), "the tensor \"w\" has the impossible");
  refused(entry("F32", "[-2]", "[0, 8]"), "the tensor \"w\" lacks a valid");
  refused(entry("F32", "[2]", "[9223372036854775799, 9223372036854775807]"),
          "the tensor \"w\" lacks");
  refused(entry("F8_E4M3", "[8]", "[0, 8]"), "the tensor \"w\" has the type \"F8_E4M3\"");
  refused(entry("U64", "[1]", "[0, 8]"), "the tensor \"w\" holds a number that is too large");
  refused(
      entry("F32", "[2]", R"([0, 8]}, "x": {"dtype": "U8", "shape": [], "data_offsets": [7, 8])"),
      "the tensors \"w\" and \"x\" overlap");
  refused(entry("F32", "[2", "[0, 8]"), "holds bad JSON");
  refused(std::string(8, '\xFF') + "{}", "is cut short within its header");
  refused("version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer");
}

TEST_CASE("npy in either order and either byte order") {
  const ScratchFolder folder;
  const auto read = [&](const std::string& contents) {
    return read_npy(folder.write("x.npy", contents));
  };
  CHECK(values_of(read(npy("'<f4'", "False", "(1,)", "\0\0\xC0\x3F"s))) == Values{1.5});
  CHECK(values_of(read(npy("'>f2'", "False", "()", "\xBE\0"s))) == Values{-1.5});
  CHECK(values_of(read(npy("'>i2'", "False", "(2,)", "\xFF\xFE\1\0"s))) == Values{-2, 256});
  CHECK(values_of(read(npy("'|b1'", "False", "(2,)", "\1\0"s))) == Values{1, 0});
  const Tensor cube = read(npy("'|i1'", "True", "(2, 2, 3)", "\1\7\4\12\2\10\5\13\3\11\6\14"));
  CHECK(cube.rows() == 4);
  CHECK(values_of(cube) == Values{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});

  const std::string good = npy("'<i4'", "False", "(1, 1)", "abcd");
  for (size_t size = 0; size < good.size(); ++size) {
    CHECK_THROWS_WITH_AS(read(good.substr(0, size)), Contains("x.npy: "), Error);
  }
  CHECK_THROWS_WITH_AS(read(npy("'<c8'", "False", "()", "")), Contains("type \"c8\""), Error);
  CHECK_THROWS_WITH_AS(read(npy("[('a', '<i4')]", "False", "()", "")), Contains("'descr'"), Error);
  CHECK_THROWS_WITH_AS(read(npy("'<i4'", "False", "(-1,)", "")), Contains("impossible"), Error);
  CHECK_THROWS_WITH_AS(read(npy("'<i4'", "1", "()", "abcd")), Contains("'fortran_order'"), Error);
  CHECK_THROWS_WITH_AS(read("\x93NUMPY\4"), Contains("version 4"), Error);
  CHECK_THROWS_WITH_AS(read("PK\3\4"), Contains(".npz"), Error);
}

TEST_CASE("an npy header may be spelled as writers other than today's NumPy do") {
  const ScratchFolder folder;
  for (const std::string header :
       {R"({"shape":(2,2),"fortran_order":True,"descr":"u1"})",
        "{'descr' : '|u1', 'fortran_order' : True, 'shape' : (2L, 2L)}"}) {
    const std::string file =
        "\x93NUMPY\1\0"s + little_endian(header.size(), 2) + header + "\1\3\2\4";
    CHECK(values_of(read_npy(folder.write("x.npy", file))) == Values{1, 2, 3, 4});
  }
}

TEST_CASE("a child gets its arguments as they are, and may write any amount") {
  CHECK(run_process({"printf", "%s|", "a b", "$HOME;*"}).output == "a b|$HOME;*|");
  const ProcessResult result =
      run_process({"sh", "-c", "head -c 200000 /dev/zero >&2; echo done; exit 3"});
  CHECK(result.status == 3);
  CHECK(result.output == "done\n");
  CHECK(result.errors.size() == 200000);
  CHECK(run_process({"sh", "-c", "kill -TERM $$"}).status == 128 + SIGTERM);
  CHECK_THROWS_WITH_AS(run_process({"no-such-program"}), Contains("run no-such-program"), Error);
  CHECK(find_program("sh"));
  CHECK(!find_program("no-such-program"));
}

}  // namespace
}  // namespace logos
