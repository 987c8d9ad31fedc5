# Writes OUTPUT, which defines `source_digest()` as a hash of the contents of FILES.
foreach(file ${FILES})
  file(SHA256 ${file} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 digest "${hashes}")
string(SUBSTRING ${digest} 0 16 digest)
file(WRITE ${OUTPUT} "namespace logos {\nconst char* source_digest() { return \"${digest}\"; }\n}\n")
