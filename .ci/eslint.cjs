const globals = Object.fromEntries(["console", "process", "require", "module"].map((name) => [name, "readonly"]));
module.exports = [{ ...require("@eslint/js").configs.recommended, files: ["**/*.cjs"], languageOptions: { globals } }];
