// What Viser's controls lack. Viser runs this as the body of a function, at each connection.
if (window.soromoxIsSetUp) return;
window.soromoxIsSetUp = true;

// A box in a form tells the server when the user has finished typing, by Enter or by leaving it.
// Of the messages within 50 ms, Viser sends only the last, so the number is given time to go first.
const submitSoon = (form) => setTimeout(() => form.requestSubmit(), 120);
const isInForm = (box) => box.form && box.matches(".mantine-NumberInput-input");
addEventListener("focusout", ({ target }) => isInForm(target) && submitSoon(target.form));
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && isInForm(event.target)) {
    event.preventDefault();
    event.target.blur();
  }
});
