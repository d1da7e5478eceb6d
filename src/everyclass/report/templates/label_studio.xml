<View>
{% for key, tag in views.items() %}
  <{{ tag }} name="{{ key }}" value="${{ key }}"/>
{% endfor %}
{% if classes | length > 30 %}
  <Filter name="everyclass_filter" toName="{{ label }}" minlength="1"/>
{% endif %}
  <Choices name="{{ label }}" toName="{{ views | first }}" choice="single">
{% for name in classes or ["first class", "second class"] %}
    <Choice value="{{ name }}"/>
{% endfor %}
  </Choices>
</View>
