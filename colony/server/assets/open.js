// Only this origin can read its storage, whereas a cookie goes to every port of the host.
localStorage.setItem(`colony-grant ${new URL(".", location).pathname}`, document.querySelector("main").dataset.grant);
location.replace("./");
