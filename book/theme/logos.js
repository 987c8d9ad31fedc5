// Highlights LOGOS, and the commands of a transcript.

hljs.registerLanguage("logos", () => ({
  keywords: {
    keyword:
      "Let be Set to Show If Otherwise Else While Repeat Break Return Assert Check Refuse " +
      "Output Increase Decrease Push Pop Call Default Ignore where otherwise",
    type: "tensor Int Real Bool Text Seq state input",
    built_in:
      "matmul projected transpose rmsnorm layernorm l2norm softmax attention rope moe argmax " +
      "relu silu gelu sigmoid tanh exp ln sqrt sin cos abs hadamard rounded padded",
    literal: "true false",
  },
  contains: [
    // What stands between a file's title and its first heading is prose.
    { className: "comment", begin: /^# /, end: /\n(?=## )/ },
    { className: "section", begin: /^## /, end: /$/ },
    { className: "comment", begin: /# /, end: /$/ },
    { className: "string", begin: /"/, end: /"/, contains: [hljs.BACKSLASH_ESCAPE] },
    { className: "number", begin: /\b\d+(\.\d+)?(e-?\d+)?\b/ },
  ],
}));

hljs.registerLanguage("console", () => ({
  contains: [
    { className: "section", begin: /^\$ /, end: /$/ },
    { className: "deletion", begin: /error\[E\d+\]/ },
    { className: "comment", begin: /^\[exit status \d+\]/ },
  ],
}));

// mdBook has been over the page already, before these two were known.
for (const code of document.querySelectorAll("code.language-logos, code.language-console")) {
  const language = code.classList.contains("language-logos") ? "logos" : "console";
  code.innerHTML = hljs.highlight(language, code.textContent, true).value;
}
