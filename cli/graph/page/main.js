// The page's scripts are joined into one module, in the order of page.S. This one comes last.

addEventListener("keydown", (event) => {
  if (event.target === byId("search")) {
    return;
  }
  if (event.key === "/") {
    event.preventDefault();
    byId("search").select();
  } else if (event.key === "Escape") {
    selectNothing();
  }
});

drawHeader();
startTimeline();
startLists();
startGraph();
startDetails();
update(state);
