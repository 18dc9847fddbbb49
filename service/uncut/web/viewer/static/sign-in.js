import { one } from "./common.js";

const form = one("#sign-in");

// On the sign-in link the fragment is the token. On any other address it names a step.
function useFragment() {
  if (!location.hash) return;
  if (!location.pathname.endsWith("/sign-in")) {
    form.back_to.value = form.back_to.value.split("#")[0] + location.hash;
  } else if (!/^#(step|turn)-\d+$/.test(location.hash)) {
    form.token.value = location.hash.slice(1);
    history.replaceState(null, "", location.pathname);
    form.submit();
  }
}

addEventListener("hashchange", useFragment);
useFragment();
