// What Viser's controls lack. Viser runs this as the body of a function, at each connection.
if (window.soromoxIsSetUp) return;
window.soromoxIsSetUp = true;

const intercept = (type, listener) => addEventListener(type, listener, { capture: true });
const isNumberBox = (element) => element.matches?.(".mantine-NumberInput-input");

// The form that tells the server when the user has finished with a box, if the server wants that.
function formFor(box) {
  const label = isNumberBox(box) && box.labels[0]?.textContent;
  const marks = [...document.querySelectorAll("[data-typed-in]")];
  return marks.find((mark) => mark.dataset.typedIn === label)?.closest("form");
}

intercept("keydown", ({ key, target }) => key === "Enter" && formFor(target) && target.blur());
// Of the messages within 50 ms, Viser sends only the last, so the number is given time to go first.
intercept("focusout", ({ target }) => {
  const form = formFor(target);
  if (form) setTimeout(() => form.requestSubmit(), 120);
});

// Viser turns each keystroke into a number, and writes that back. So "-0" would lose its sign, and
// "1.0" its point. Such a text is kept from Viser until it goes on, or until the user has finished.
const UNFINISHED = /^$|^-0*$|\.(\d*0)?$/;
let held = null; // a box with such a text, and its own `value` property

// React writes its text to a box whenever it renders, so that is switched off meanwhile.
function hold(box) {
  held = { box, property: Object.getOwnPropertyDescriptor(box, "value") };
  Object.defineProperty(box, "value", { ...held.property, set() {} });
}

function release() {
  if (held) Object.defineProperty(held.box, "value", held.property);
  held = null;
}

intercept("input", (event) => {
  release();
  if (isNumberBox(event.target) && UNFINISHED.test(event.target.value)) {
    event.stopPropagation();
    hold(event.target);
  }
});
// The box notes its caret at each key, and would refuse a change beyond the text that it knows.
intercept("keydown", (event) => {
  if (["ArrowUp", "ArrowDown"].includes(event.key)) release();
  else if (held) event.stopPropagation();
});
intercept("change", release);
intercept("focusout", release);

// A key that a control has used, such as an arrow on a slider, must not move the camera too. The
// body lies between the controls and the document, at which the camera listens.
document.body.addEventListener("keydown", (event) => {
  if (event.defaultPrevented) event.stopPropagation();
});
