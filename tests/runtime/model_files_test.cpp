// Checkpoints, and what the tokenizer refuses. Token ids are
// compared with Hugging Face's in tests/python/test_tokenizer.py.
#include <doctest/doctest.h>

#include <cmath>

#include "runtime/formats/checkpoint.h"
#include "runtime/formats/tensor_file.h"
#include "runtime/system/files.h"
#include "runtime/text/tokenizer.h"
#include "tests/scratch_folder.h"

namespace logos {
namespace {

namespace fs = std::filesystem;
using doctest::Contains;
using Ids = std::vector<int64_t>;

struct ShardedModel : ScratchFolder {
  ShardedModel() {
    write("config.json",
          "\xEF\xBB\xBF{\r\n"
          R"("width": 3, "epsilon": 1e-5, "tied": false, "window": null, "eos_token_id": 2,
             "layers": ["full", "windowed"], "rope": {"factor": 8.0}})");
    write("model.safetensors.index.json",
          R"({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}})");
    write_safetensors(path() / "one.safetensors", {{"a", Tensor(DType::BF16, 2, 3)}});
    write_safetensors(path() / "two.safetensors", {{"b", Tensor(DType::F32, 1, 3)}});
  }
};

TEST_CASE_FIXTURE(ShardedModel, "a checkpoint gives weights and settings by name") {
  const auto checkpoint = open_checkpoint(find_model(path()));
  CHECK(checkpoint->weight_names() == std::vector<std::string>{"a", "b"});
  CHECK(checkpoint->weight("a").value().dtype() == DType::BF16);
  CHECK(!checkpoint->weight("c"));

  const auto setting = [&](const char* name) { return checkpoint->setting(name).value().value; };
  CHECK(std::get<int64_t>(setting("width")) == 3);
  CHECK(std::get<double>(setting("epsilon")) == 1e-5);
  CHECK(std::get<double>(setting("rope.factor")) == 8);
  CHECK(std::get<bool>(setting("rope")));
  CHECK(!std::get<bool>(setting("tied")));
  CHECK(std::get<std::string>(std::get<std::vector<Setting>>(setting("layers")).at(1).value) ==
        "windowed");
  for (const char* absent : {"window", "depth", "width.factor"})
    CHECK(!checkpoint->setting(absent));

  CHECK(end_tokens(path()) == Ids{2});
  write("generation_config.json", R"({"eos_token_id": [7, 9]})");
  CHECK(end_tokens(path()) == Ids{7, 9});
}

TEST_CASE_FIXTURE(ShardedModel, "settings may hold the numbers that Python writes and JSON lacks") {
  write("config.json", R"({"name": "\" NaN", "least": -Infinity, "loss": NaN, "eos_token_id": 2})");
  const auto checkpoint = open_checkpoint(path());
  CHECK(std::get<std::string>(checkpoint->setting("name").value().value) == "\" NaN");
  CHECK(std::get<double>(checkpoint->setting("least").value().value) == -HUGE_VAL);
  CHECK(std::isnan(std::get<double>(checkpoint->setting("loss").value().value)));
  CHECK(end_tokens(path()) == Ids{2});
}

TEST_CASE_FIXTURE(ShardedModel, "a broken checkpoint is refused") {
  const char* expected = "";
  SUBCASE("missing shard") {
    fs::remove(path() / "two.safetensors");
    expected = "two.safetensors: this shard is missing; it holds the tensor \"b\"";
  }
  SUBCASE("wrong shard") {
    write_safetensors(path() / "two.safetensors", {});
    expected = "two.safetensors: lacks the tensor \"b\"";
  }
  SUBCASE("shard outside the folder") {
    write("model.safetensors.index.json", R"({"weight_map": {"a": "../one.safetensors"}})");
    expected = "names no file in its folder for the tensor \"a\"";
  }
  SUBCASE("no weights") {
    fs::remove(path() / "model.safetensors.index.json");
    expected = "holds neither model.safetensors nor";
  }
  SUBCASE("bad JSON") {
    write("config.json", "{\n\"width\": 3,}");
    expected = "config.json: holds bad JSON: parse error at line 2";
  }
  CHECK_THROWS_WITH_AS(open_checkpoint(path()), Contains(expected), Error);
}

TEST_CASE_FIXTURE(ShardedModel, "what is neither a folder nor a hub name is refused") {
  CHECK_THROWS_WITH_AS(open_checkpoint(find_model("models/tiny.gguf")), Contains("tiny.gguf: "),
                       Error);
  CHECK_THROWS_WITH_AS(find_model(path() / "config.json"), Contains("is a file"), Error);
  for (const char* name : {"./tiny", "../tiny", "-x/tiny", "a/b/c", "tiny.txt", ""}) {
    CHECK_THROWS_WITH_AS(find_model(name), Contains("nor a hub name"), Error);
  }
}

/// Tokens 2 to 4 are the three bytes of the euro sign.
const std::string kModel =
    R"("model": {"vocab": {"a": 0, "aa": 1, "â": 2, "Ĥ": 3, "¬": 4}, "merges": ["a a"]})";
const std::string kByteLevel = R"("pre_tokenizer": {"type": "ByteLevel"})";

TEST_CASE_FIXTURE(ScratchFolder, "a stream holds a character back until it is whole") {
  write("tokenizer.json", "{" + kModel + "," + kByteLevel + "}");
  const Tokenizer tokenizer(path());
  CHECK(tokenizer.encode("aaa€") == Ids{1, 0, 2, 3, 4});
  CHECK(tokenizer.encode(std::string(200000, 'a')) == Ids(100000, 1));

  TextStream stream(tokenizer);
  CHECK(stream.push(2).empty());
  CHECK(stream.push(3).empty());
  CHECK(stream.push(4) == "€");
  CHECK(stream.push(99).empty());
  CHECK(stream.push(2).empty());
  CHECK(stream.push(0) == "\uFFFDa");
  CHECK(stream.push(2).empty());
  CHECK(stream.finish() == "\uFFFD");

  CHECK_THROWS_WITH_AS(tokenizer.decode(Ids{99}), Contains("no token with the id 99"), Error);
  CHECK_THROWS_WITH_AS(tokenizer.encode("caf\xE9"), Contains("not UTF-8, from byte 4"), Error);
}

const std::string kMetaspace = R"("pre_tokenizer": {"type": "Metaspace", "replacement": "▁"})";

TEST_CASE_FIXTURE(ScratchFolder,
                  "a text loses the space that encoding added, and a stream does not") {
  write("tokenizer.json", "{" + kMetaspace + R"(,
    "model": {"vocab": {"▁": 0, "a": 1, "▁a": 2, "<0xC3>": 3, "<0xA9>": 4}, "merges": ["▁ a"],
              "byte_fallback": true},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})");
  const Tokenizer tokenizer(path());
  CHECK(tokenizer.encode("aé a") == Ids{2, 3, 4, 2});
  CHECK(tokenizer.decode(Ids{2, 3, 4, 2}) == "aé a");
  CHECK(tokenizer.decode(Ids{0, 2, 3, 4, 3}) == " aé\uFFFD");

  TextStream stream(tokenizer);
  CHECK(stream.push(2) == " a");
  CHECK(stream.push(3).empty());
  CHECK(stream.push(4) == "é");
  CHECK(stream.finish().empty());
}

TEST_CASE_FIXTURE(ScratchFolder, "normalizers cannot fill the memory") {
  const std::string doubling =
      R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";
  std::string stages = doubling;
  for (int count = 0; count < 64; ++count) stages += "," + doubling;
  write("tokenizer.json", "{" + kModel + "," + kByteLevel +
                              R"(, "normalizer": {"type": "Sequence", "normalizers": [)" + stages +
                              "]}}");
  CHECK_THROWS_WITH_AS(Tokenizer(path()).encode("a"), Contains("tokenizer.json: the normalizers"),
                       Error);
}

TEST_CASE_FIXTURE(ScratchFolder, "a tokenizer that we cannot honour is refused by name") {
  const auto refused = [&](const std::string& members, const char* message) {
    write("tokenizer.json", "{" + members + "}");
    CHECK_THROWS_WITH_AS(Tokenizer{path()}, Contains(message), Error);
  };
  const std::string usual = kModel + "," + kByteLevel;
  refused(R"("model": {"type": "WordLevel"})",
          "tokenizer.json: the model WordLevel is not supported");
  refused(R"("model": {"dropout": 0.1})", "the BPE option dropout");
  refused(R"("model": {"vocab": {"a": 0}, "merges": ["a a"]})", "needs the token \"aa\"");
  refused(R"("model": {"vocab": {"a": -1}, "merges": []})", "id is not a whole number");
  refused(R"("model": {"vocab": []})", "tokenizer.json: is not laid out as a tokenizer");
  refused(kModel, "a pre-tokenizer without ByteLevel");
  refused(kModel + R"(, "pre_tokenizer": {"type": "Whitespace"})", "the pre-tokenizer Whitespace");
  refused(kModel + R"(, "pre_tokenizer": {"type": "Split", "behavior": "Isolated",
                                          "pattern": {"Regex": "(a"}})",
          "the pattern \"(a\" is not understood");
  refused(usual + R"(, "normalizer": {"type": "Nmt"})", "the normalizer Nmt");
  refused(usual + R"(, "post_processor": {"type": "Novel"})", "the post-processor Novel");
  refused(usual + R"(, "decoder": {"type": "Fuse"})", "the decoder Fuse");

  const std::string marked = kModel + "," + kMetaspace;
  const std::string unmark = R"({"type": "Replace", "pattern": {"String": "▁"}, "content": " "})";
  const auto decoding = [&](const char* stages) {
    return marked + R"(, "decoder": {"type": "Sequence", "decoders": [)" + unmark + stages + "]}";
  };
  refused(marked, "a decoder that does not first turn ▁ into a space");
  refused(decoding(R"(, {"type": "Strip"})"), "the decoder Strip there");
  refused(decoding(R"(, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 2})"),
          "strips anything but one space");
  refused(kModel + R"(, "pre_tokenizer": {"type": "Metaspace", "replacement": "_"})",
          "a Metaspace whose replacement is not ▁");
  refused(usual + R"(, "normalizer": {"type": "Replace", "pattern": {"Regex": " +"}})",
          "a Replace whose pattern is not a String");
}

}  // namespace
}  // namespace logos
