const recommended = require("@eslint/js").configs.recommended;
const globals = Object.fromEntries(["console", "process", "require", "module"].map((name) => [name, "readonly"]));
module.exports = [
  { ...recommended, files: ["**/*.cjs"], languageOptions: { globals } },
  // The type checker knows a browser's names.
  { files: ["**/*.js"], rules: { ...recommended.rules, "no-undef": "off" } },
];
