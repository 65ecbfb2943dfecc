import { token } from "../base/api.js";
import { h } from "../base/dom.js";
import { code, notice } from "../parts/widgets.js";

export function signIn() {
  const field = { id: "token", name: "token", type: "password", autocomplete: "current-password" };
  return h(
    "form.card.welcome.sign-in",
    { "data-key": "sign-in" },
    h("h1", "Sign in"),
    h("p", "Give the token that this cloud has in ", code("--http-token-file"), " or ", code("PODCOURIER_HTTP_TOKEN"), "."),
    h("input", { autocomplete: "username", value: "podcourier", hidden: true }), // For password managers.
    h("label", { for: "token" }, "Token"),
    h("input", { ...field, required: true }),
    h("button.primary", "Sign in"),
    token.get() !== null && notice("bad", "That token was refused."),
  );
}
