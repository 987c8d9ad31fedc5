// The API's routes, over HTTP.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "serve/service.h"

namespace logos::serve {

struct HttpOptions {
  std::string host;
  int port = 0;  ///< 0 picks a free one.
  std::string api_key{};
  std::string model_name{};
  int64_t capacity = 1;  ///< The service's. Further connections are accepted, to be refused.
  std::function<void(std::string_view)> on_failure{};  ///< Gets what a 500 leaves unsaid.
};

class HttpServer {
 public:
  /// Takes the port, or throws an Error. Clients wait there until `run`.
  explicit HttpServer(HttpOptions options);
  ~HttpServer();

  /// Such as `http://127.0.0.1:8000`.
  std::string address() const;

  /// This thread runs the model, and each connection gets a thread of its own.
  void run(Service& service, const std::function<bool()>& should_stop);

 private:
  class Routes;
  std::unique_ptr<Routes> routes_;
};

}  // namespace logos::serve
